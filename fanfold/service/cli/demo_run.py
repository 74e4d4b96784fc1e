"""The demo at work: the sample's stand-ins, a message on its queue, and the run that follows."""

import asyncio
import logging
import os
import runpy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fanfold.errors import FanfoldError
from fanfold.service.app import BaseApp
from fanfold.service.background.loops import background
from fanfold.service.cli import views
from fanfold.service.cli.arguments import open_app, settings
from fanfold.service.cli.follow import drive
from fanfold.service.cli.process import FAILED
from fanfold.service.cli.terminal import Part, Styled, Terminal
from fanfold.service.triggers import queues
from fanfold.specialists.models import providers
from fanfold.testing import ScriptedModel
from fanfold.wording import one_line

QUEUE = "pr-portfolio"
SETBACKS = 3
"""The demo gives up after this many. A server would wait on, but here a person is watching."""


async def demonstrate(terminal: Terminal, size: int) -> int:
    with _stand_ins(terminal, size):
        async with open_app(terminal) as app:
            app.runner.require(["main"])
            async with background(app):
                run_id = await _request(terminal, app)
                status = await drive(terminal, app, run_id)
    # No `resume` is offered: the stand-ins have gone.
    for line in (views.headline(status), *views.trouble(terminal, status)):
        terminal.note(*line)
    results = status["output"]["results"].values()
    reports = [
        each["location"] for each in results if isinstance(each, dict) and "location" in each
    ]
    lines: list[list[Part]] = [[Styled("Report: ", "bold"), Styled(at, "green")] for at in reports]
    lines += [["The plan: ", terminal.command("status", run_id, "--plan")]]
    terminal.report(status | {"report": next(iter(reports), None)}, lines)
    return 0 if reports else FAILED


@contextmanager
def _stand_ins(terminal: Terminal, size: int) -> Iterator[None]:
    root = terminal.folder.resolve()
    env = settings(root)
    with ExitStack() as stack:
        github = stack.enter_context(runpy.run_path(f"{root}/demo/github.py")["FakeGitHub"](size))
        # Whatever else this shell is set up for, the demo keeps to its own folder.
        os.environ |= {name: "" for name in env if name.lower().startswith("azurewebjobsstorage")}
        os.environ |= {"FANFOLD_ENGINE": "embedded", "FANFOLD_STORE": "sqlite"}
        os.environ["FANFOLD_REUSE"] = "false"  # Its figures are those of a first run.
        os.environ["FANFOLD_HOME"] = str(root / ".fanfold")
        os.environ |= {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": ""}
        os.environ["no_proxy"] = f"127.0.0.1,{env.get('no_proxy') or env.get('NO_PROXY', '')}"
        if providers.configured(env):
            terminal.note(f"Using your model provider, {providers.chosen(env)}.")
        else:
            script = runpy.run_path(f"{root}/demo/model.py")["script"]
            os.environ |= stack.enter_context(ScriptedModel(script, record=False)).env
            terminal.note(
                Styled("No model is configured, so a scripted stand-in answers.", "yellow"),
                "\nIts costs are what the default model would charge.",
                "\nFor a real one, set OPENAI_API_KEY or OPENAI_BASE_URL.",
            )
        yield


class _Setbacks(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal
        self.count = 0

    def emit(self, record: logging.LogRecord) -> None:
        entry = vars(record).get("entry", {})
        if "message_id" in entry:
            self.count += entry["event"] in ("retrying", "trigger_failed")
            cause = one_line(str(entry.get("error") or entry.get("code") or ""), 400)
            self._terminal.note(Styled(entry["event"], "yellow"), f": {cause}")


async def _request(terminal: Terminal, app: BaseApp) -> str:
    """Send the sample's request, and return the id of the run that the coordinator starts."""
    logging.getLogger("fanfold").addHandler(setbacks := _Setbacks(terminal))
    message = await queues.send(app, QUEUE, (app.root / "request.json").read_bytes())
    terminal.note(f"Sent request.json to the queue {QUEUE}. The coordinator is writing a plan.")
    run_id = app.run_id(f"{QUEUE}/{message}", "main")
    try:
        while not await app.look_up(run_id):
            if setbacks.count >= SETBACKS:
                raise FanfoldError("the coordinator started no run; the lines above say why")
            await asyncio.sleep(0.05)
    except BaseException:
        # Left on the queue, it would start a second run in the next demo.
        await queues.withdraw(app, message)
        raise
    return run_id
