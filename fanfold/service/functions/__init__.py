"""The app on Azure Functions."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fanfold.errors import Invalid, Problem

if TYPE_CHECKING:
    from fanfold.orchestration.python_workflows.workflow import Source
    from fanfold.service.functions.function_app import FunctionApp


def create_function_app(
    app_root: Path | str | None = None,
    *,
    workflows: "Iterable[Source] | None" = None,
    enable_workflow_mcp_tool_trigger: bool = False,
) -> "FunctionApp":
    """What `function_app.py` assigns to `app`. Raises `Invalid` with all of the folder's problems.

    Each of `workflows` goes to `add_workflow`.
    """
    if sys.version_info < (3, 13) or not find_spec("durabletask"):
        message = "needs Python 3.13 or later, and Fanfold's azure extra"
        raise Invalid(Problem("extra_missing", "create_function_app", message))
    from fanfold import logs
    from fanfold.service.app import BaseApp
    from fanfold.service.functions import host
    from fanfold.service.functions.function_app import FunctionApp

    logs.own_process()
    hub = host.Hub()
    app = BaseApp(
        app_root,
        workflows=workflows,
        enable_workflow_mcp_tool_trigger=enable_workflow_mcp_tool_trigger,
        store=host.open_store,
        engine=hub.open_engine,
    )
    return FunctionApp(app, hub)
