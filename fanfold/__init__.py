"""Durable map-reduce over AI specialists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanfold.data.files import read_data
    from fanfold.errors import Conflict, FanfoldError, Invalid, NotFound
    from fanfold.service.app import App
    from fanfold.service.functions import create_function_app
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
        tool,
        workflow_tool,
    )

__all__ = [
    "App",
    "ApprovalMode",
    "Conflict",
    "FanfoldError",
    "Invalid",
    "NotFound",
    "ToolError",
    "WorkflowMetadata",
    "WorkflowRetryBackoff",
    "WorkflowRetryPolicy",
    "WorkflowRetryableError",
    "WorkflowTaskContext",
    "WorkflowTerminalError",
    "create_function_app",
    "current_workflow_task_context",
    "read_data",
    "tool",
    "workflow_tool",
]

# Imported on first use, so that `fanfold status` does not pay for a model client.
_HOMES = (
    "errors",
    "specialists.authoring",
    "data.files",
    "service.functions",
    "service.app",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            if value := getattr(import_module(f"fanfold.{home}"), name, None):
                return value
    raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
