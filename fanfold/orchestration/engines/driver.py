"""A driver carries out one scheduler's commands, and feeds it what comes of them."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from fanfold.codes import Code
from fanfold.concurrency import cancel
from fanfold.errors import Failure
from fanfold.orchestration.records import Fault, Run
from fanfold.orchestration.scheduler.commands import Command, End, Job, Sleep
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Answered, Event, Finished, Started, Woke
from fanfold.orchestration.scheduler.outcomes import Outcome, Verdict

STOPPED = Fault.of(Failure(Code.INTERRUPTED, "the run was stopped"))
NAP = 5.0
"""The loop's clock stops while a laptop sleeps, so a long wait checks the wall clock this often."""


def answered(run: Run) -> dict[str, str]:
    """The task of each request that has been answered."""
    return {request_id: answer.task for request_id, answer in run.answers.items()}


class Driver(ABC):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._answers: set[str] = set()
        self._ended = False

    def feed(self, event: Event) -> None:
        if not self._ended:
            for command in self._scheduler.handle(event):
                self._ended = isinstance(command, End)
                self._obey(command)

    def hear(self, answers: Mapping[str, str]) -> None:
        """Hearing of an answer twice does no harm."""
        for request_id, task in answers.items():
            if request_id not in self._answers:
                self._answers.add(request_id)
                self.feed(Answered(task))

    @abstractmethod
    def _obey(self, command: Command) -> None: ...


class AsyncDriver(Driver):
    """Each job and each sleep is an asyncio task. The first that raises ends the drive."""

    def __init__(self, scheduler: Scheduler, do: Callable[[Any], Awaitable[Outcome]]) -> None:
        super().__init__(scheduler)
        self._do = do
        self._tasks: set[asyncio.Task[None]] = set()
        self._verdict: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()

    def start(self) -> asyncio.Future[Verdict]:
        self.feed(Started())
        return self._verdict

    def end(self, verdict: Verdict) -> None:
        """It does not wait for the jobs in flight."""
        self._ended = True
        if not self._verdict.done():
            self._verdict.set_result(verdict)

    async def close(self) -> None:
        """Interrupt whatever is still at work."""
        self._ended = True
        self._verdict.cancel()
        await cancel(list(self._tasks))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        error = RuntimeError("a node canceled itself") if task.cancelled() else task.exception()
        if error and not self._verdict.done():
            self._ended = True
            self._verdict.set_exception(error)

    def _obey(self, command: Command) -> None:
        match command:
            case End(verdict):
                self.end(verdict)
            case Sleep():
                self.spawn(self._wake_later(command))
            case _:
                assert isinstance(command, Job)
                self.spawn(self._report(command))

    async def _report(self, job: Job) -> None:
        self.feed(Finished(job, await self._do(job)))

    async def _wake_later(self, sleep: Sleep) -> None:
        await self._sleep(sleep.seconds)
        self.feed(Woke(sleep.job))

    async def _sleep(self, seconds: float) -> None:
        due, left = time.time() + seconds, seconds
        while left > 0:
            await asyncio.sleep(min(left, NAP))
            left = min(left - NAP, due - time.time())
