"""`init` and `demo`: an app from one of the samples."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fanfold.errors import Conflict, NotFound, suggest
from fanfold.service.cli.options import Json
from fanfold.service.cli.terminal import Part, Terminal

DEMO = Path("fanfold-demo")
PRIVATE = (".env", "local.settings.json", ".fanfold", "reports", "__pycache__")
"""Not to be copied from a sample that has been used, nor committed from an app."""


def _samples() -> dict[str, Path]:
    package = Path(__file__).parents[2]
    # A wheel holds them inside the package, and a checkout beside it.
    home = package / "samples" if (package / "samples").is_dir() else package.parent / "samples"
    return {each.parent.name: each.parent for each in home.glob("*/main.agent.md")}


def _copy(sample: str, target: Path) -> None:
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
    _copy(sample, directory)
    terminal.folder = directory
    lines: list[list[Part]] = [
        [f"Created {directory} from the {sample} sample. Its README.md says how to run it."],
        ["See what is in it: ", terminal.command("check")],
    ]
    terminal.report({"app": str(directory.resolve()), "sample": sample}, lines)


async def demo(
    terminal: Terminal,
    size: Annotated[int, Option(min=1, max=5_000, metavar="N", help="Pull requests.")] = 16,
    as_json: Json = False,
) -> int:
    """Turn a queue message into a report on pull requests.

    Works in ./fanfold-demo, and keeps your changes there. The pull requests are synthetic. Uses
    your model if one is configured, and otherwise a scripted stand-in.

    \b
    fanfold demo
    fanfold demo --size 500
    """
    from fanfold.service.cli.demonstration import demonstrate

    if not (DEMO / "demo" / "github.py").exists():
        _copy("pr-portfolio", DEMO)
        terminal.note(f"Copied the pr-portfolio sample to {DEMO}")
    terminal.folder = DEMO
    terminal.reserve()
    return await demonstrate(terminal, size)
