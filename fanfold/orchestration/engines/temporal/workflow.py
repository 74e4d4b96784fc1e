"""The one workflow. It carries out a scheduler's commands, and decides nothing itself.

A partition is one activity, whose scheduler runs in the worker, so its items cost Temporal nothing.
The same goes for the rest of a run whose history has grown long. Continuing as new would not do:
a scheduler starts from nothing, so it would write the same history again.
"""

import asyncio
from datetime import timedelta
from itertools import count
from math import ceil

from msgspec import Struct, convert
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration import lifecycle
from fanfold.orchestration.engines.distributed.messages import (
    BEGIN,
    EXECUTE,
    FINISH,
    SIGNAL,
    Assignment,
    Ending,
    Payload,
    SchedulerInput,
    Signal,
    Ticket,
    payload_of,
)
from fanfold.orchestration.engines.driver import STOPPED, AsyncDriver
from fanfold.orchestration.records import Fault
from fanfold.orchestration.scheduler.commands import Activity, Close, Command
from fanfold.orchestration.scheduler.events import Halted
from fanfold.orchestration.scheduler.outcomes import Outcome, Verdict
from fanfold.orchestration.scheduler.partitions import Drain, Partition, PartitioningScheduler

DRIVE = "fanfold_drive"
BROKEN = "fanfold_broken"
"""The type of an error that the worker has already retried."""
HISTORY_FULL = Fault.of(Failure(Code.INTERRUPTED, "the rest of the run is for one worker"))

PARTITION_SLOTS = 8
"""Partitions are of about one size, so that a worker knows how many it has room for."""
HISTORY_BYTES = 20_000_000
"""Temporal ends a workflow at 50 MB."""
OPEN_ACTIVITIES = 1_000
"""Temporal refuses a workflow more than 2,000."""
_STORED_NAMES = {"Chunk": "Pack"}
"""Histories have these jobs under another name."""
DELIVERIES = 50
"""How often an activity is given out, to workers that then die or stop."""


class WorkflowInput(Struct, frozen=True):
    ticket: Ticket
    events: int
    """How long its history may grow."""
    silence: float
    """Its activities' heartbeat timeout."""


class Delegation(Struct, frozen=True, omit_defaults=True):
    """What a worker is to drive by itself: a partition, or else the rest of the run."""

    ticket: Ticket
    partition: Partition | None = None


def partition_queue(queue: str) -> str:
    return f"{queue}-partitions"


@workflow.defn(name="fanfold_run", failure_exception_types=[Exception])
class RunWorkflow:
    """Any error fails it, which suspends the run. Temporal would otherwise retry it for ever."""

    def __init__(self) -> None:
        self._signals = asyncio.Queue[Signal]()

    @workflow.signal(name=SIGNAL)
    def tell(self, payload: Payload) -> None:
        self._signals.put_nowait(convert(payload, Signal))

    @workflow.run
    async def run(self, payload: Payload) -> Payload:
        arguments = convert(payload, WorkflowInput)
        try:
            start = convert(await _call(arguments, BEGIN, arguments.ticket), SchedulerInput)
            verdict = await _Driver(arguments, start).run(self._signals)
            if verdict.fault == HISTORY_FULL:
                verdict = convert(
                    await _call(arguments, DRIVE, Delegation(arguments.ticket)), Verdict
                )
        except ActivityError as error:
            verdict = _broken(error)
        return await _call(arguments, FINISH, Ending(arguments.ticket, verdict))


class _Driver(AsyncDriver):
    def __init__(self, arguments: WorkflowInput, start: SchedulerInput) -> None:
        at_once = max(2, ceil(start.allowance.slots / PARTITION_SLOTS))
        super().__init__(PartitioningScheduler(start.graph, start.allowance, at_once), self._do_job)
        self._given = arguments
        self._numbers = count(1)
        self._room = asyncio.Semaphore(OPEN_ACTIVITIES)
        self._partitions: dict[str, workflow.ActivityHandle[Payload]] = {}
        self._draining = False

    async def run(self, signal: asyncio.Queue[Signal]) -> Verdict:
        verdict = self.start()
        self.spawn(self._listen(signal))
        return await verdict

    async def _listen(self, queue: asyncio.Queue[Signal]) -> None:
        while True:
            signal = await queue.get()
            if signal.stopped:
                self.feed(Halted(STOPPED))
            self.hear(signal.answers)

    def _obey(self, command: Command) -> None:
        if isinstance(command, Drain):
            self._draining = True
            for partition in self._partitions.values():
                partition.cancel()
        else:
            super()._obey(command)

    async def _sleep(self, seconds: float) -> None:
        await workflow.sleep(seconds)

    async def _do_job(self, job: Activity | Partition) -> Outcome:
        """Every job's outcomes include a failure, in the same form as a verdict's."""
        async with self._room:
            try:
                reply = await self._send(job)
            except ActivityError as error:
                reply = payload_of(_broken(error))
        outcome: Outcome = convert(reply, job.outcomes)
        return outcome

    async def _send(self, job: Activity | Partition) -> Payload:
        arguments, info = self._given, workflow.info()
        full = (
            info.get_current_history_length() > arguments.events
            or info.get_current_history_size() > HISTORY_BYTES
        )
        # Closing records how a task has ended, so even a run that is stopping does it.
        if (full or self._draining) and not isinstance(job, Close):
            return payload_of(Verdict.of(HISTORY_FULL if full else STOPPED))
        # Temporal's UI shows the id, and a replay compares it.
        kind = type(job).__name__
        id = f"{next(self._numbers)} {_STORED_NAMES.get(kind, kind)} {job.task}"
        if not isinstance(job, Partition):
            return await _call(arguments, EXECUTE, Assignment(arguments.ticket, job), id)
        message, queue = Delegation(arguments.ticket, job), partition_queue(info.task_queue)
        self._partitions[id] = _call(arguments, DRIVE, message, id, queue)
        try:
            return await self._partitions[id]
        finally:
            del self._partitions[id]


def _call(
    arguments: WorkflowInput,
    name: str,
    message: Struct,
    id: str | None = None,
    queue: str | None = None,
) -> workflow.ActivityHandle[Payload]:
    silence = timedelta(seconds=arguments.silence)
    return workflow.start_activity(
        name,
        payload_of(message),
        activity_id=id or name,
        task_queue=queue,
        # Nodes have their own deadlines, and heartbeats tell whether the worker lives.
        start_to_close_timeout=timedelta(days=3650),
        heartbeat_timeout=silence,
        retry_policy=RetryPolicy(
            # A worker that was only cut off has this long to finish the calls that it has begun.
            initial_interval=silence / 3,
            backoff_coefficient=1,
            maximum_attempts=DELIVERIES,
            # A verdict is worth waiting longer for the store.
            non_retryable_error_types=[] if name == FINISH else [BROKEN],
        ),
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )


def _broken(error: ActivityError) -> Verdict:
    cause = error.cause
    ours = cause.message if isinstance(cause, ApplicationError) and cause.type == BROKEN else None
    return Verdict.of(lifecycle.broken(ours))
