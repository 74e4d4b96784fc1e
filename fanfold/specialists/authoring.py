"""What a file in `tools/` imports: the two decorators, the errors and the task's context."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from typing import Any, TypeVar, overload

from pydantic import BaseModel

from fanfold import limits
from fanfold.policy.durations import seconds
from fanfold.policy.plan import Backoff as WorkflowRetryBackoff
from fanfold.policy.plan import Retry as WorkflowRetryPolicy
from fanfold.policy.plan import Schema

__all__ = [
    "ApprovalMode",
    "ToolError",
    "WorkflowRetryBackoff",
    "WorkflowRetryPolicy",
    "WorkflowRetryableError",
    "WorkflowTaskContext",
    "WorkflowTerminalError",
    "current_workflow_task_context",
    "tool",
    "workflow_tool",
]

F = TypeVar("F", bound=Callable[..., Any])


class ApprovalMode(StrEnum):
    """Whether a person must approve each call of a tool."""

    NEVER_REQUIRE = "never_require"
    ALWAYS_REQUIRE = "always_require"


@dataclass(frozen=True, slots=True)
class ChatMark:
    name: str | None = None
    description: str | None = None
    schema: type[BaseModel] | Schema | None = None
    needs_approval: bool = False
    read_only: bool = False
    by_keyword: bool = False
    """agent-framework passes a schema's fields one by one, where we pass one instance."""


@dataclass(frozen=True, slots=True)
class WorkflowMark:
    name: str | None
    description: str | None
    public: bool
    retry: WorkflowRetryPolicy | None
    timeout: str | None
    read_only: bool


def marks(value: object) -> tuple[ChatMark | None, WorkflowMark | None]:
    attributes = getattr(value, "__dict__", {})
    return attributes.get("__fanfold_chat__"), attributes.get("__fanfold_workflow__")


def _marked(function: Any, attribute: str, mark: ChatMark | WorkflowMark) -> Any:
    """A marked copy, so that one function can be declared twice under two names.

    `wraps` carries marks outward through any well-behaved decorator, so order does not matter.
    """
    if not callable(function):
        raise TypeError(f"expected a function, not {function!r}; give a name as name=...")

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    copy = wraps(function)(call_async if is_async else call)
    copy.__name__ = getattr(function, "__name__", type(function).__name__)
    setattr(copy, attribute, mark)
    return copy


def _flag(read_only: object) -> bool:
    if not isinstance(read_only, bool):  # The text "false" would count as a yes.
        raise TypeError("read_only must be True or False")
    return read_only


def adopt(value: Any) -> Any:
    """Another library's tool object as one of ours. Anything else comes back as it is."""
    if not callable(value) or inspect.isclass(value) or inspect.isfunction(value):
        return value
    # By name, since importing agent_framework takes a second that most apps need not spend here.
    if any(kind.__name__ == "FunctionTool" for kind in type(value).__mro__):
        if value.func is None or value.max_invocations:
            raise TypeError(f"{value.name!r} needs a function, and cannot use max_invocations")
        mark = ChatMark(
            value.name,
            value.description,
            value.input_model or value.parameters(),
            value.approval_mode == ApprovalMode.ALWAYS_REQUIRE,
            by_keyword=True,
        )
        return _marked(value.func, "__fanfold_chat__", mark)
    name, description = getattr(value, "name", None), getattr(value, "description", None)
    if isinstance(name, str) and isinstance(description, str):
        return _marked(value, "__fanfold_chat__", ChatMark(name, description))
    return value


@overload
def tool(
    func: F,
    *,
    name: str | None = None,
    description: str | None = None,
    schema: type[BaseModel] | None = None,
    approval_mode: ApprovalMode | str | None = None,
    read_only: bool = False,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    schema: type[BaseModel] | None = None,
    approval_mode: ApprovalMode | str | None = None,
    read_only: bool = False,
) -> Callable[[F], F]: ...
def tool(
    func: Any = None,
    *,
    name: str | None = None,
    description: str | None = None,
    schema: type[BaseModel] | None = None,
    approval_mode: ApprovalMode | str | None = None,
    read_only: bool = False,
) -> Any:
    """Offer a function to agents' models. Its name, docstring and signature are the defaults.

    `read_only` says that it changes nothing, so that a trial may call it.
    """
    if schema is not None and not (inspect.isclass(schema) and issubclass(schema, BaseModel)):
        raise TypeError("schema must be a Pydantic model class")
    mode = ApprovalMode(approval_mode or ApprovalMode.NEVER_REQUIRE)
    mark = ChatMark(
        name, description, schema, mode is ApprovalMode.ALWAYS_REQUIRE, _flag(read_only)
    )

    def decorate(function: Any) -> Any:
        return _marked(function, "__fanfold_chat__", mark)

    return decorate if func is None else decorate(func)


@overload
def workflow_tool(
    func: F,
    *,
    name: str | None = None,
    description: str | None = None,
    public: bool = True,
    retry: WorkflowRetryPolicy | None = None,
    timeout: str | None = None,
    read_only: bool = False,
) -> F: ...
@overload
def workflow_tool(
    *,
    name: str | None = None,
    description: str | None = None,
    public: bool = True,
    retry: WorkflowRetryPolicy | None = None,
    timeout: str | None = None,
    read_only: bool = False,
) -> Callable[[F], F]: ...
def workflow_tool(
    func: Any = None,
    *,
    name: str | None = None,
    description: str | None = None,
    public: bool = True,
    retry: WorkflowRetryPolicy | None = None,
    timeout: str | None = None,
    read_only: bool = False,
) -> Any:
    """Offer a function to plans. It takes one dict or one Pydantic model, and returns JSON.

    `retry` and `timeout` (a duration such as "PT30S") take precedence over a plan's own.
    `read_only` says that it changes nothing, so that a trial may call it.
    """
    if retry is not None and not isinstance(retry, WorkflowRetryPolicy):
        raise TypeError("retry must be a WorkflowRetryPolicy")
    most = limits.ATTEMPT_SECONDS
    if timeout is not None and not (isinstance(timeout, str) and 0 < seconds(timeout) <= most):
        raise ValueError('timeout must be a duration such as "PT30S", and at most "PT10M"')
    mark = WorkflowMark(name, description, public, retry, timeout, _flag(read_only))

    def decorate(function: Any) -> Any:
        return _marked(adopt(function), "__fanfold_workflow__", mark)

    return decorate if func is None else decorate(func)


class ToolError(Exception):
    """Tells the model that its call was mistaken. The model reads the message, and may go on."""


class WorkflowError(Exception):
    """A failure that a tool explains itself. Its code is shown; its message goes to the logs."""

    def __init__(self, error_code: str, message: str) -> None:
        if not re.fullmatch(r"(?!workflow_)[a-z][a-z0-9_]{0,63}", error_code):
            raise ValueError(
                f"error_code {error_code!r} must be up to 64 lowercase letters, digits and "
                "underscores, and start with a letter but not with 'workflow_'"
            )
        self.error_code = error_code
        self.message = " ".join(str(message).split())[:256]
        super().__init__(error_code, self.message)

    def __str__(self) -> str:
        return self.message


class WorkflowRetryableError(WorkflowError):
    """Another attempt may succeed. One is made if a retry policy allows it."""


class WorkflowTerminalError(WorkflowError):
    """Another attempt would fail in the same way."""


@dataclass(frozen=True, slots=True)
class WorkflowTaskContext:
    workflow_id: str
    task_id: str
    node_instance_id: str
    max_attempts: int
    idempotency_key: str
    """The same for every attempt and delivery of one node with the same inputs.

    Each different call that a specialist makes within a node has its own.
    """


task_context: ContextVar[WorkflowTaskContext | None] = ContextVar("task_context", default=None)


def current_workflow_task_context() -> WorkflowTaskContext | None:
    """The node that this code runs in, or None outside a run."""
    return task_context.get()


Differ = Callable[[str, str | None, str | None, Sequence[str]], Awaitable[Mapping[str, Any]]]
task_differ: ContextVar[Differ] = ContextVar("task_differ")


async def diff_since(
    run_id: str, task: str | None = None, *, key: str | None = None, fields: Sequence[str] = ()
) -> Mapping[str, Any]:
    """In an `async` tool: what `fanfold diff --json` gives from that run to this one.

    Raises NotFound unless that run is stored, and is of the same owner and chat.
    """
    if not (differ := task_differ.get(None)):
        raise RuntimeError("diff_since works only in a tool that a run has called")
    return await differ(run_id, task, key, fields)
