"""A chat's turns in a terminal, each followed through the runs that it starts."""

import asyncio
import signal
import sys
from typing import Any

from fanfold.errors import Failure, Invalid
from fanfold.service.app import BaseApp
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.cli import views
from fanfold.service.cli.follow import exit_status, follow
from fanfold.service.cli.process import explain
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.specialists.turn import Event


class Conversation:
    def __init__(self, terminal: Terminal, app: BaseApp, slug: str, session: str) -> None:
        self._terminal = terminal
        self._app = app
        self._coordinator = Coordinator(app, over_http=False)
        self._slug = slug
        self._session = session
        self._mid_line = False

    async def listen(self, attached: Any, file: str | None) -> None:
        greeting = f"Talking to {self._slug} in session {self._session}. Ctrl-D ends the chat."
        self._terminal.note(Styled(greeting, "dim"))
        while not _interrupted() and (prompt := self._read()) is not None:
            if prompt.strip():
                try:
                    await self.turn(prompt, attached, file)
                    attached = None
                except (Failure, Invalid) as error:
                    explain(self._terminal, error)

    def _read(self) -> str | None:
        """Blocks the loop, which has nothing to do between turns."""
        cancel = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return None
        finally:
            signal.signal(signal.SIGINT, cancel)

    async def turn(self, prompt: str, attached: Any, file: str | None) -> int:
        """Returns the exit status of the first run that did not complete, else 0."""
        terminal, app = self._terminal, self._app
        if attached is None:
            await self._show_attachment()
        try:
            answer = await self._coordinator.chat(
                self._slug, self._session, prompt, input=attached, file=file, on_event=self._show
            )
        finally:
            self._end_line()
        statuses, notifications = [], []
        for run_id in await self._coordinator.unreported(self._slug, self._session):
            statuses.append(status := await follow(terminal, app, run_id))
            if _interrupted():
                continue
            told = await self._coordinator.notify(await app.find(run_id), on_event=self._show)
            self._end_line()
            if told:
                notifications.append(told["response"])
            elif not terminal.as_json:
                terminal.report(status, views.results(terminal, status))
        if terminal.as_json:
            terminal.json({**answer, "workflows": statuses, "notifications": notifications})
        return next(filter(None, map(exit_status, statuses)), 0)

    async def _show_attachment(self) -> None:
        history = await self._coordinator.history(self._slug, self._session, 1)
        if file := history.get("attachment", {}).get("file"):
            self._terminal.note(Styled(f"Using {file}", "dim"))

    def _show(self, event: Event) -> None:
        if event["type"] == "tool_start":
            self._end_line()
            self._terminal.note(Styled(f"({event['tool_name']})", "dim"))
        elif event["type"] == "delta" and not self._terminal.as_json:
            self._terminal.say(event["content"], end="")
            self._mid_line = True

    def _end_line(self) -> None:
        if self._mid_line:
            self._terminal.say()
            self._mid_line = False


def _interrupted() -> bool:
    """`follow` answers Ctrl-C by suspending its run, and returns."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())
