"""From `--app` to what a command works on. Each imports only what it needs."""

import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanfold.errors import Invalid, NotFound, Problem
from fanfold.service import backend
from fanfold.service.cli.table_options import NO_OPTIONS, TableOptions
from fanfold.service.cli.terminal import Styled, Terminal, safe
from fanfold.service.runs import Runs

if TYPE_CHECKING:
    from fanfold.data.readers.reading import Layout, Reading
    from fanfold.service.app import BaseApp


class NoStore(NotFound):
    """Nothing has run in the folder, and looking must leave no trace there."""


def settings(root: Path) -> dict[str, str]:
    from fanfold.specialists.folder.report import Report
    from fanfold.specialists.folder.settings import read_settings, real_environment

    if not root.is_dir():
        raise Invalid(Problem("app_not_found", str(root), "there is no such folder"))
    report = Report(root)
    found = read_settings(report, real_environment())
    if report.problems:
        raise Invalid(*report.problems)
    return found


def open_runs(terminal: Terminal) -> Runs:
    root = terminal.folder.expanduser().resolve()
    env = settings(root)
    if not backend.store_may_exist(root, env):
        raise NoStore(f"nothing has run in {root}; name the app's folder with --app")
    return Runs(root, env)


@asynccontextmanager
async def open_app(terminal: Terminal) -> AsyncIterator["BaseApp"]:
    from fanfold import logs
    from fanfold.service.app import BaseApp
    from fanfold.service.cli.telemetry import exporting

    logs.own_process()
    # The libraries need no collecting at exit. Tools load later, so that their files are flushed.
    gc.freeze()
    app = BaseApp(terminal.folder)
    for notice in app.catalog.notices:
        if notice.code == "workflow_tool_skipped":
            terminal.note(Styled("warning: ", "yellow"), str(notice))
    with exporting(terminal, app.env):
        async with app:
            yield app


def log_to_stderr(level: int) -> None:
    from fanfold.logs import redact

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return safe(redact(super().format(record)))

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("fanfold").setLevel(level)


def layouts(paths: dict[str, Path], table: TableOptions) -> dict[str, "Layout"]:
    """How each input is read."""
    from fanfold.data.files import names_many

    if not paths and table != NO_OPTIONS:
        raise Invalid(Problem("input_invalid", "a table's option", "is given, but no table is"))
    many = [name for name, path in paths.items() if names_many(path)]
    # Where no input is a folder or a glob, --parts is kept, so that it is refused.
    single = table._replace(parts=table.parts and not many)
    return {name: (table if name in many else single).layout(name, paths) for name in paths}


def read_inputs(
    terminal: Terminal,
    app: "BaseApp",
    paths: dict[str, Path],
    table: TableOptions,
    plan: Any = None,
) -> Any:
    from fanfold.data.files import as_sent, read_path

    values, is_sent = {}, plan is not None and app.sends_files(plan)
    for name, layout in layouts(paths, table).items():
        reading = read_path(paths[name], layout, as_source=app.catalog.reads_source)
        is_text = name and isinstance(reading.value, str)  # A named PDF is only its text.
        show_reading(
            terminal, paths[name], as_sent(reading) if is_sent and not is_text else reading
        )
        values[name] = reading.value
    return values.get("", values or None)


def show_reading(terminal: Terminal, path: Path, reading: "Reading") -> None:
    from fanfold.data.files import describe, first_row

    terminal.note(Styled(f"Read {path}: {describe(reading.value)}", "dim"))
    if row := first_row(reading):
        terminal.note(Styled(f"First row: {row}", "dim"))
    for note in reading.notes:
        terminal.note(Styled("note: ", "yellow"), note)


def read_plan(app: "BaseApp", argument: str) -> Any:
    """A workflow's name as it is, or a file's plan."""
    from fanfold.data.files import read_file

    path = Path(argument)
    if argument in app.workflows or not (path.suffix or path.exists()):
        return argument
    if path.stem in app.catalog.saved_plans and _is_saved_plan(app, path):
        return path.stem
    if isinstance(plan := read_file(path).value, str):
        raise Invalid(Problem("workflow_plan_invalid", argument, 'expected {"tasks": [...]}'))
    return plan


def _is_saved_plan(app: "BaseApp", path: Path) -> bool:
    folder = path.parent.resolve()
    return path.is_file() and (folder.parent, folder.name.lower()) == (app.root, "workflows")
