"""Finding the chat tools and workflow tools in `tools/*.py`."""

import inspect
import re
import sys
import traceback
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from fanfold.errors import Problem
from fanfold.logs import redact
from fanfold.policy.owner import ToolGrant
from fanfold.specialists.authoring import ChatMark, WorkflowMark, adopt, marks
from fanfold.specialists.catalog import ChatTool, WorkflowTool
from fanfold.specialists.folder import signatures
from fanfold.specialists.folder.importer import Importer
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.signatures import Function

WORKFLOW_TOOLS = (
    "start_workflow",
    "get_workflow_status",
    "list_workflows",
    "cancel_workflow",
    "terminate_workflow",
    "resume_workflow",
)
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""A tool's name. A workflow's must match it too, since a workflow may be offered as a tool."""


@dataclass
class Tools:
    report: Report
    chat: dict[str, ChatTool] = field(default_factory=dict)
    workflow: dict[str, WorkflowTool] = field(default_factory=dict)
    public: dict[str, ToolGrant] = field(default_factory=dict)
    """The workflow tools that plans may call."""
    places: dict[str, str] = field(default_factory=dict)
    """Where each chat tool is defined."""
    damaged: bool = False
    _seen: dict[int, object] = field(default_factory=dict)

    def collect(self, file: Path, module: ModuleType) -> None:
        plain: dict[str, Function] = {}
        declares_chat_tool = False
        for member, value in sorted(vars(module).items()):
            if member.startswith("_") or not callable(value) or inspect.isclass(value):
                continue
            function = adopt(value)
            chat, workflow = marks(function)
            declares_chat_tool |= chat is not None
            if id(value) in self._seen:  # One file imported it from another.
                continue
            self._seen[id(value)] = value
            if chat:
                self._add_chat(file, function, chat)
            if workflow:
                self._add_workflow(file, function, chat, workflow)
            if not chat and not workflow:
                del self._seen[id(value)]
                inner = inspect.unwrap(value)
                if inspect.isfunction(inner) and inner.__module__ == module.__name__:
                    plain[member] = value
        # Azure's runtime does the same. Offering more would show a moved app's helpers to a model.
        if plain and not declares_chat_tool:
            name = next(iter(plain))
            self._add_chat(file, plain.pop(name), ChatMark(name))
        for name, function in plain.items():
            message = (
                "not a tool: only a file without @tool offers a plain function, its first by name; "
                f"put @tool on each tool in the file, or call this one _{name}"
            )
            place = self._place(file, function, name)
            self.report.notices.append(Problem("function_not_offered", place, message))

    def offer(self, file: Path, value: Function) -> None:
        """Take a function that a program has named as a tool."""
        function = adopt(value)
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self._add_chat(file, function, marks(function)[0] or ChatMark(name))

    def refuse(self, code: str, place: str, message: str) -> None:
        self.damaged = True
        self.report.problems.append(Problem(code, place, redact(message)))

    def _place(self, file: Path, function: Function, name: str) -> str:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and Path(code.co_filename).is_relative_to(self.report.root):
            return f"{self.report.name(Path(code.co_filename))}:{code.co_firstlineno}: {name}"
        return f"{self.report.name(file)}: {name}"

    def _add_chat(self, file: Path, function: Function, mark: ChatMark) -> None:
        name = mark.name or function.__name__
        place = self._place(file, function, name)
        if not NAME.fullmatch(name):
            message = "a tool's name is up to 64 ASCII letters, digits, _ and -; set name=..."
            return self.refuse("tool_name_invalid", place, message)
        if name in self.chat:
            message = f"already defined at {self.places[name].rpartition(': ')[0]}; rename one"
            return self.refuse("tool_duplicate", place, message)
        try:
            parameters, handler = signatures.for_chat(function, mark)
        except Exception as error:
            return self._refuse_signature(place, error)
        description = mark.description or inspect.getdoc(function) or name
        self.chat[name] = ChatTool(
            name, description, parameters, handler, mark.needs_approval, _is_read_only(function)
        )
        self.places[name] = place
        return None

    def _add_workflow(
        self, file: Path, function: Function, chat: ChatMark | None, mark: WorkflowMark
    ) -> None:
        name = mark.name or (chat and chat.name) or function.__name__
        place = self._place(file, function, name)
        if name.removeprefix("fhs_") in WORKFLOW_TOOLS:
            return self._skip(place, "the name is reserved; choose another")
        if name in self.workflow:
            return self._skip(place, "another workflow tool has this name; rename one")
        if chat and chat.needs_approval:
            message = (
                "a plan would call it without the approval that approval_mode requires; "
                "declare a separate @workflow_tool, and put an approval task before it"
            )
            return self._skip(place, message)
        try:
            parameters, handler = signatures.for_workflow(function, chat)
        except signatures.WrongSignature as error:
            return self._skip(place, str(error))
        except Exception as error:
            return self._refuse_signature(place, error)
        description = mark.description or (chat and chat.description) or inspect.getdoc(function)
        grant = ToolGrant(
            description or name, parameters, mark.timeout, mark.retry, _is_read_only(function)
        )
        self.workflow[name] = WorkflowTool(name, grant, handler)
        if mark.public:
            self.public[name] = grant
        return None

    def _skip(self, place: str, reason: str) -> None:
        self.report.notices.append(Problem("workflow_tool_skipped", place, f"skipped: {reason}"))

    def _refuse_signature(self, place: str, error: Exception) -> None:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        message = (
            f"cannot describe its parameters as JSON: {cause}; if it is a helper, prefix it with _"
        )
        self.refuse("tool_signature_invalid", place, message)


def _is_read_only(function: Function) -> bool:
    """It is true of the function, so either of its decorators may say so."""
    return any(mark and mark.read_only for mark in marks(function))


def load_tools(report: Report) -> Tools:
    tools = Tools(report)
    files = [
        path
        for path in report.inside("tools")
        if path.suffix == ".py" and not path.name.startswith("_")
    ]
    if files:
        importer = Importer(files[0].parent)
        for file in files:
            try:
                with redirect_stdout(sys.stderr):  # Standard output may be JSON, or MCP.
                    tools.collect(file, importer.load(file))
            except (Exception, SystemExit) as error:
                tools.refuse("tool_import_failed", *explain(report, file, error))
    return tools


def explain(report: Report, file: Path, error: BaseException) -> tuple[str, str]:
    """The last line of the app's own code on the way to an error, and what to do about it."""
    frames: list[tuple[Any, Any]] = [
        (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
    ]
    cause = str(error)
    if isinstance(error, SyntaxError):
        frames.append((error.filename or file, error.lineno or 1))
        cause = error.msg
    place = report.name(file)
    for filename, line in frames:
        path = Path(filename)
        if path.is_relative_to(report.root) and "site-packages" not in path.parts:
            place = f"{report.name(path)}:{line}"
    remedy = "; install it where Fanfold runs" if isinstance(error, ModuleNotFoundError) else ""
    return place, redact(f"{type(error).__name__}: {cause}{remedy}")
