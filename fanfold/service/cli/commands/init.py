"""`init`: an app from one of the samples."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fanfold.errors import Conflict, NotFound, suggest
from fanfold.service.cli.options import Json
from fanfold.service.cli.terminal import Part, Terminal

PRIVATE = (".env", "local.settings.json", ".fanfold", "reports", "__pycache__")
"""Not to be copied from a sample that has been used, nor committed from an app."""
AZURE = ("function_app.py", "host.json", "requirements.txt", ".funcignore")
"""Every sample has these, and only Azure Functions needs them."""


def _samples() -> dict[str, Path]:
    package = Path(__file__).parents[3]
    # A wheel holds them inside the package, and a checkout beside it.
    home = package / "samples" if (package / "samples").is_dir() else package.parent / "samples"
    return {each.parent.name: each.parent for each in home.glob("*/main.agent.md")}


def copy_sample(sample: str, target: Path, *, azure: bool = False) -> None:
    """An app that is already there takes only Azure's files."""
    samples = _samples()
    if sample not in samples:
        raise NotFound(f"no sample is named {sample[:100]!r}; {suggest(sample, samples)}")
    names = {each.name for each in samples[sample].iterdir()}
    ours = (
        set(AZURE) if azure and _is_app(target) else names - {*PRIVATE, *(() if azure else AZURE)}
    )
    if target.exists() and not target.is_dir():
        raise Conflict(f"{target} is a file; name a folder")
    if taken := sorted(name for name in ours if (target / name).exists()):
        raise Conflict(f"{target} already has {', '.join(taken)}; name a new folder")
    leave = shutil.ignore_patterns(*PRIVATE, *names - ours, ".*_cache")
    # Installed files may be read-only, and these copies are there to be edited.
    shutil.copytree(
        samples[sample], target, ignore=leave, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    if not (ignored := target / ".gitignore").exists():
        ignored.write_text("".join(f"{name}\n" for name in PRIVATE), encoding="utf-8")


def _is_app(folder: Path) -> bool:
    return any(folder.glob("*.agent.md"))


async def init(
    terminal: Terminal,
    directory: Annotated[Path, Argument(metavar="DIR", help="Where to put the app.")],
    sample: Annotated[str, Option(metavar="NAME", help="The sample to copy.")] = "starter",
    azure: Annotated[
        bool, Option("--azure", help="Add the files for Azure Functions, also to an existing app.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Start an app from a sample. Overwrites nothing.

    \b
    fanfold init my-app
    fanfold init my-app --sample pr-portfolio
    """
    done = f"Created {directory} from the {sample} sample. Its README.md says how to run it."
    if azure and _is_app(directory):
        done = f"Added {', '.join(AZURE)} to {directory}."
    copy_sample(sample, directory, azure=azure)
    terminal.folder = directory
    lines: list[list[Part]] = [
        [done],
        ["See what is in it: ", terminal.command("check")],
    ]
    terminal.report({"app": str(directory.resolve()), "sample": sample}, lines)
