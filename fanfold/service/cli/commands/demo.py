"""`demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fanfold.service.cli.commands.init import copy_sample
from fanfold.service.cli.options import Json
from fanfold.service.cli.terminal import Terminal

DEMO = Path("fanfold-demo")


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
    from fanfold.service.cli.demo_run import demonstrate

    if not (DEMO / "demo" / "github.py").exists():
        copy_sample("pr-portfolio", DEMO)
        terminal.note(f"Copied the pr-portfolio sample to {DEMO}")
    terminal.folder = DEMO
    terminal.reserve()
    return await demonstrate(terminal, size)
