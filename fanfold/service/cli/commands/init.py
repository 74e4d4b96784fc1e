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


def _samples() -> dict[str, Path]:
    package = Path(__file__).parents[3]
    # A wheel holds them inside the package, and a checkout beside it.
    home = package / "samples" if (package / "samples").is_dir() else package.parent / "samples"
    return {each.parent.name: each.parent for each in home.glob("*/main.agent.md")}


def copy_sample(sample: str, target: Path) -> None:
    samples = _samples()
    if sample not in samples:
        raise NotFound(f"no sample is named {sample[:100]!r}; {suggest(sample, samples)}")
    ours = {each.name for each in samples[sample].iterdir()} - set(PRIVATE)
    if target.exists() and not target.is_dir():
        raise Conflict(f"{target} is a file; name a folder")
    if taken := sorted(name for name in ours if (target / name).exists()):
        raise Conflict(f"{target} already has {', '.join(taken)}; name a new folder")
    leave = shutil.ignore_patterns(*PRIVATE, ".*_cache")
    # Installed files may be read-only, and these copies are there to be edited.
    shutil.copytree(
        samples[sample], target, ignore=leave, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    if not (ignored := target / ".gitignore").exists():
        ignored.write_text("".join(f"{name}\n" for name in PRIVATE), encoding="utf-8")


async def init(
    terminal: Terminal,
    directory: Annotated[Path, Argument(metavar="DIR", help="Where to put the app.")],
    sample: Annotated[str, Option(metavar="NAME", help="The sample to copy.")] = "starter",
    as_json: Json = False,
) -> None:
    """Start an app from a sample. Overwrites nothing.

    \b
    fanfold init my-app
    fanfold init my-app --sample pr-portfolio
    """
    copy_sample(sample, directory)
    terminal.folder = directory
    lines: list[list[Part]] = [
        [f"Created {directory} from the {sample} sample. Its README.md says how to run it."],
        ["See what is in it: ", terminal.command("check")],
    ]
    terminal.report({"app": str(directory.resolve()), "sample": sample}, lines)
