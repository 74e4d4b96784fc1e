"""Gives a queue's messages to its agent. A message leaves only as a stored run, or set aside."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
)

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError, StoreError
from fanfold.logs import correlated, log
from fanfold.orchestration.stores.protocols import Held, Queue
from fanfold.service.app import BaseApp
from fanfold.service.background.leases import renewing
from fanfold.service.background.tasks import Tasks, repeat
from fanfold.service.notify import webhook
from fanfold.service.status.run_status import timestamp
from fanfold.service.triggers import firing, queues
from fanfold.specialists.catalog import Agent
from fanfold.specialists.models.provider_errors import Forbidden, Misconfigured, Retryable
from fanfold.values import decode

AT_ONCE = 16
BUSY_POLL = 2.0
FIRST_DELAY = 0.5
"""Seconds before a second try. Each later delay is twice the one before."""
OUTAGE_PAUSE = 60.0
OUTAGE_SECONDS = 900.0
"""An outage costs a message one of its tries only when it has lasted this long."""
WEBHOOK_TRIES = 5


class Consumer:
    def __init__(self, app: BaseApp, agent: Agent, queue: Queue, tasks: Tasks) -> None:
        self._app = app
        self._agent = agent
        self._queue = queue
        self._tasks = tasks
        self._held: set[asyncio.Task[None]] = set()
        self._busy: set[asyncio.Task[None]] = set()
        self._following = Tasks()

    async def run(self) -> None:
        try:
            await self._follow_earlier_runs()
            await repeat(f"queue {self._queue.name}", self._fill, self._queue.poll)
        finally:
            await self._following.stop()

    async def _follow_earlier_runs(self) -> None:
        """An earlier server's runs count too, or each restart would add to them."""
        with suppress(StoreError):
            runs, owner = self._app.store.runs, firing.owner(self._app, self._agent.slug)
            for run in await runs.find(agent=owner, active=True, limit=sys.maxsize):
                if not run.session:
                    self._follow(run.id)

    def _follow(self, run_id: str) -> None:
        task = self._following.spawn(f"run {run_id}", self._until_idle(run_id))
        self._busy.add(task)
        task.add_done_callback(self._busy.discard)

    async def _until_idle(self, run_id: str) -> None:
        """Wait until the run stops, or does nothing but wait for a time or a person."""
        run = await self._app.look_up(run_id)
        while run and run.active:
            run = await self._app.store.runs.changed(run, BUSY_POLL)
            states = {task["state"] for task in (await self._app.progress(run_id))["tasks"]}
            if "waiting" in states and "running" not in states:
                return

    async def _fill(self) -> None:
        while True:
            while (room := min(AT_ONCE, limits.BUSY_RUNS - len(self._busy)) - len(self._held)) <= 0:
                await asyncio.wait(self._held | self._busy, return_when=asyncio.FIRST_COMPLETED)
            if not (messages := await self._queue.receive(room)):
                return
            for message in messages:
                task = self._tasks.spawn(f"message {message.id}", self._handle(message))
                self._held.add(task)
                task.add_done_callback(self._held.discard)

    async def _handle(self, message: Held) -> None:
        queue = self._queue
        with correlated(agent=self._agent.slug, queue=queue.name, message_id=message.id):
            try:
                async with renewing(lambda: queue.postpone(message, queue.lease), queue.lease):
                    failure = await self._try(message)
            except asyncio.CancelledError:
                await queue.postpone(message, 0)
                raise
            await self._settle(message, failure)

    async def _try(self, message: Held) -> Failure | None:
        key = queues.key_of(self._queue.name, message.id)
        overdue = message.count > 2 * limits.TRIGGER_TRIES
        if overdue and not await firing.earlier_run(self._app, self._agent.slug, key):
            return Failure(Code.TRIGGER_INTERRUPTED, "Its turn was interrupted again and again.")
        # While it waits out an outage it keeps its slot, so the messages behind it stay untried.
        deadline = time.monotonic() + OUTAGE_SECONDS
        try:
            async for attempt in _retrying(_is_outage, lambda _: time.monotonic() > deadline):
                with attempt:
                    payload = self._payload(message)
                    for started in await firing.fire(self._app, self._agent.slug, payload, key=key):
                        self._follow(started)
        except Failure as failure:
            return failure
        except Exception as error:
            log.error("trigger_broken", exc_info=error)
            told = str(error) if isinstance(error, FanfoldError) else "See the server's log."
            return Failure(Code.TRIGGER_FAILED, told)
        return None

    def _payload(self, message: Held) -> dict[str, Any]:
        if self._agent.trigger and self._agent.trigger.type == "timer_trigger":
            return dict(decode(message.body))
        return firing.message_payload(
            message.body,
            id=message.id,
            dequeue_count=message.count,
            insertion_time=timestamp(message.sent),
        )

    async def _settle(self, message: Held, failure: Failure | None) -> None:
        if not failure:
            await self._queue.acknowledge(message)
        elif message.count < limits.TRIGGER_TRIES and failure.code != Code.INPUT_REFUSED:
            log.warning("trigger_failed", code=failure.code, error=str(failure))
            await self._queue.postpone(message, FIRST_DELAY * 2 ** (message.count - 1))
        else:
            await self._queue.set_aside(message, failure.code, str(failure))
            log.error("trigger_set_aside", code=failure.code, error=str(failure))
            await self._report(message, failure)

    async def _report(self, message: Held, failure: Failure) -> None:
        queue = self._queue.name
        event = {
            "event": "trigger_set_aside",
            "id": message.id,
            "agent": self._agent.slug,
            "queue": queue,
            "error": {"code": failure.code},
            "text": f"Fanfold set aside message {message.id} of {queue} ({failure.code})",
        }
        retrying = _retrying(lambda _: True, stop_after_attempt(WEBHOOK_TRIES))
        await retrying(webhook.post, self._app.env, event)


def _is_outage(error: BaseException) -> bool:
    """Whether any other message would have met the same end."""
    suspends = isinstance(error, Failure) and error.severity == "suspend"
    return suspends or isinstance(error, StoreError | Retryable | Forbidden | Misconfigured)


def _retrying(
    when: Callable[[Exception], bool], stop: Callable[[RetryCallState], bool]
) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and when(error)),
        stop=stop,
        wait=wait_exponential(FIRST_DELAY, max=OUTAGE_PAUSE),
        before_sleep=lambda state: log.warning(
            "retrying", error=state.outcome and str(state.outcome.exception())
        ),
        reraise=True,
    )
