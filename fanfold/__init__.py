"""Durable map-reduce over AI specialists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanfold.data.files import read_data
    from fanfold.errors import Conflict, FanfoldError, Invalid, NotFound
    from fanfold.service.chat.coordinator import ChatAnswer, Coordinator
    from fanfold.service.functions import create_function_app
    from fanfold.service.python.app import App
    from fanfold.service.python.row_list import RowList
    from fanfold.service.python.stopped import RunStopped
    from fanfold.service.python.stream import Rows
    from fanfold.service.results.row import Row
    from fanfold.service.status.types import Progress, Status, Summary, TaskStatus, Usage
    from fanfold.service.workflows import WorkflowMetadata
    from fanfold.specialists.authoring import (
        ApprovalMode,
        ToolError,
        WorkflowRetryableError,
        WorkflowRetryBackoff,
        WorkflowRetryPolicy,
        WorkflowTaskContext,
        WorkflowTerminalError,
        current_workflow_task_context,
        diff_since,
        tool,
        workflow_tool,
    )
    from fanfold.specialists.definition import Specialist

__all__ = [
    "App",
    "ApprovalMode",
    "ChatAnswer",
    "Conflict",
    "Coordinator",
    "FanfoldError",
    "Invalid",
    "NotFound",
    "Progress",
    "Row",
    "RowList",
    "Rows",
    "RunStopped",
    "Specialist",
    "Status",
    "Summary",
    "TaskStatus",
    "ToolError",
    "Usage",
    "WorkflowMetadata",
    "WorkflowRetryBackoff",
    "WorkflowRetryPolicy",
    "WorkflowRetryableError",
    "WorkflowTaskContext",
    "WorkflowTerminalError",
    "create_function_app",
    "current_workflow_task_context",
    "diff_since",
    "read_data",
    "tool",
    "workflow_tool",
]

# Imported on first use, so that `fanfold status` does not pay for a model client.
_HOMES = {
    "data.files": ("read_data",),
    "errors": ("Conflict", "FanfoldError", "Invalid", "NotFound"),
    "service.chat.coordinator": ("ChatAnswer", "Coordinator"),
    "service.functions": ("create_function_app",),
    "service.python.app": ("App",),
    "service.python.row_list": ("RowList",),
    "service.python.stopped": ("RunStopped",),
    "service.python.stream": ("Rows",),
    "service.results.row": ("Row",),
    "service.status.types": ("Progress", "Status", "Summary", "TaskStatus", "Usage"),
    "service.workflows": ("WorkflowMetadata",),
    "specialists.definition": ("Specialist",),
}

# A type checker that saw this would accept any name, such as a misspelt one.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        home = next(
            (home for home, names in _HOMES.items() if name in names), "specialists.authoring"
        )
        return getattr(import_module(f"fanfold.{home}"), name)
