"""Parameters that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

HERE = Path()
INPUTS = "a table, a text, a PDF, JSON or YAML; or a folder, or a glob in quotes."

Folder = Annotated[Path, Option("--app", metavar="DIR", help="The app folder.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
RunId = Annotated[str, Argument(metavar="ID", help="A run's id, as `fanfold runs` lists it.")]
Owner = Annotated[
    str | None,
    Option("--agent", metavar="SLUG", help="Whose policy the plan is checked against."),
]
Input = Annotated[
    Path | None,
    Option("--input", metavar="PATH", help=f"What ${{input}} holds: {INPUTS}"),
]
