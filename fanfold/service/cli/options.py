"""Parameters that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fanfold.errors import Invalid, Problem

HERE = Path()
INPUTS = "a table, a text, a PDF, JSON or YAML; or a folder, or a glob in quotes."

Folder = Annotated[Path, Option("--app", metavar="DIR", help="The app folder.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
RunId = Annotated[str, Argument(metavar="ID", help="A run's id, as `fanfold runs` lists it.")]
Owner = Annotated[
    str | None,
    Option("--agent", metavar="SLUG", help="Whose policy the plan is checked against."),
]
Map = Annotated[
    str | None, Option("--task", metavar="ID", help="Which map: by default, the last specialist's.")
]
Expected = Annotated[
    list[str] | None,
    Option("--expect", metavar="FIELD=COLUMN", help="The input's column with a field's truth."),
]
Fields = Annotated[
    list[str] | None, Option("--field", metavar="FIELD", help="Compare only this field.")
]
Input = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="[NAME=]PATH",
        help=f"What ${{input}} holds, or with several ${{input.NAME}}: {INPUTS}",
    ),
]
_NAME_AND_PATH = re.compile(r"(?:([\w-]+)=)?(.*)", re.ASCII | re.DOTALL)


def named(argument: str) -> tuple[str, Path]:
    """The parts of `[NAME=]PATH`. The name may be empty."""
    [(name, path), *_] = _NAME_AND_PATH.findall(argument)
    return name, given_path(path)


def given_path(text: str) -> Path:
    """An unset variable gives an empty text, which as a `Path` would be this whole folder."""
    if not text:
        raise Invalid(Problem("input_invalid", "a path", "is empty; for this folder, write ."))
    return Path(text)


def inputs(arguments: list[str] | None) -> dict[str, Path]:
    """One input may go without a name. No other may replace an earlier one."""
    paths: dict[str, Path] = {}
    for name, path in map(named, arguments or ()):
        if name in paths or "" in paths or (paths and not name):
            fault = f"names {name!r} twice" if name and name in paths else "is given several times"
            message = f"{fault}, so each needs a name of its own: --input NAME=PATH"
            raise Invalid(Problem("input_invalid", "--input", message))
        paths[name] = path
    return paths


def only(option: str, paths: list[str] | None) -> Path | None:
    if paths and len(paths) > 1:
        message = f"is given {len(paths)} times, and a run has one input; join them in one file"
        raise Invalid(Problem("input_invalid", option, f"{message}, or give a folder of texts"))
    return given_path(paths[0]) if paths else None
