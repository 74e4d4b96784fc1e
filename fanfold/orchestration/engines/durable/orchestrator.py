"""The one orchestrator. It carries out a scheduler's commands, and decides nothing itself."""

from collections.abc import Generator
from datetime import timedelta
from typing import Any

from durabletask.task import OrchestrationContext, RetryPolicy, Task, TaskFailedError, when_any
from msgspec import convert
from msgspec.structs import replace

from fanfold.errors import FanfoldError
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
    payload_of,
)
from fanfold.orchestration.engines.driver import STOPPED, Driver
from fanfold.orchestration.engines.durable.messages import OrchestratorInput
from fanfold.orchestration.engines.durable.version_1 import Version1Partition, Version1Run
from fanfold.orchestration.records import Graph
from fanfold.orchestration.scheduler.commands import Activity, Command, End, Job, Sleep
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Finished, Halted, Started, Woke
from fanfold.orchestration.scheduler.outcomes import Verdict
from fanfold.orchestration.scheduler.partitions import (
    Drain,
    Partition,
    PartitioningScheduler,
    PartitionScheduler,
)

# These ride out a store that fails or a worker that leaves. `retry_timeout` is not used, because
# the SDK compares it with the wall clock, which differs in a replay.
RETRIES = RetryPolicy(
    first_retry_interval=timedelta(seconds=1), backoff_coefficient=2, max_number_of_attempts=4
)
# A verdict is worth waiting about an hour for the store.
LONG_RETRIES = RetryPolicy(
    first_retry_interval=timedelta(seconds=1),
    backoff_coefficient=2,
    max_retry_interval=timedelta(minutes=1),
    max_number_of_attempts=65,
)


def fanfold_run(ctx: OrchestrationContext, payload: Payload) -> Generator[Task[Any], Any, Payload]:
    arguments = convert(payload, OrchestratorInput)
    ticket = arguments.ticket
    if arguments.partition:
        kind = Version1Partition if arguments.version == 1 else PartitionScheduler
        part = kind(arguments.graph, arguments.partition)
        return payload_of((yield from _Driver(ctx, arguments, arguments.graph, part).run()))

    try:
        begun = yield ctx.call_activity(BEGIN, input=payload_of(ticket), retry_policy=RETRIES)
    except TaskFailedError as error:
        verdict = _broken(error)
    else:
        start = convert(begun, SchedulerInput)
        whole = (
            Version1Run(start.graph, start.allowance, start.spent)
            if arguments.version == 1
            else PartitioningScheduler(start.graph, start.allowance)
        )
        verdict = yield from _Driver(ctx, arguments, start.graph, whole).run()
    ending = payload_of(Ending(ticket, verdict))
    yield ctx.call_activity(FINISH, input=ending, retry_policy=LONG_RETRIES)
    return payload_of(verdict)


class _Driver(Driver):
    def __init__(
        self,
        ctx: OrchestrationContext,
        arguments: OrchestratorInput,
        graph: Graph,
        scheduler: Scheduler,
    ) -> None:
        super().__init__(scheduler)
        self._ctx = ctx
        self._given = arguments
        self._ticket = arguments.ticket
        self._graph = graph
        self._awaited: dict[Task[Any], Job | Sleep] = {}
        self._partitions: dict[str, Task[Any]] = {}
        self._verdict: Verdict | None = None

    def run(self) -> Generator[Task[Any], Any, Verdict]:
        signal = self._ctx.wait_for_external_event(SIGNAL)
        self.feed(Started())
        while not self._verdict:
            done = yield when_any([signal, *self._awaited])
            if done is signal:
                self._take(convert(signal.get_result(), Signal))
                signal = self._ctx.wait_for_external_event(SIGNAL)
            elif isinstance(command := self._awaited.pop(done), Sleep):
                self.feed(Woke(command.job))
            else:
                self.feed(Finished(command, convert(_reply(done), command.outcomes)))
        return self._verdict

    def _take(self, signal: Signal) -> None:
        if signal.stopped:
            self.feed(Halted(STOPPED))
        self.hear(signal.answers)

    def _obey(self, command: Command) -> None:
        ctx = self._ctx
        match command:
            case End(verdict):
                self._verdict = verdict
            case Sleep(seconds=seconds):
                self._awaited[ctx.create_timer(timedelta(seconds=seconds))] = command
            case Drain():
                for instance, task in self._partitions.items():
                    if task in self._awaited:
                        ctx.send_event(instance, SIGNAL, data=payload_of(Signal(stopped=True)))
            case Partition():
                self._awaited[self._delegate(command)] = command
            case _:
                assert isinstance(command, Activity)
                assignment = payload_of(Assignment(self._ticket, command))
                task = ctx.call_activity(EXECUTE, input=assignment, retry_policy=RETRIES)
                self._awaited[task] = command

    def _delegate(self, job: Partition) -> Task[Any]:
        instance = f"{self._ticket.instance}.{len(self._partitions) + 1}"
        carried = tuple(vertex for vertex in self._graph if vertex.id in job.digests)
        self._partitions[instance] = self._ctx.call_sub_orchestrator(
            fanfold_run,
            input=payload_of(replace(self._given, partition=job, graph=carried)),
            instance_id=instance,
        )
        return self._partitions[instance]


def _reply(done: Task[Any]) -> Payload:
    """Every job's outcomes include a failure, in the same form as a verdict's."""
    return payload_of(_broken(done.get_exception())) if done.is_failed else done.get_result()


def _broken(error: TaskFailedError) -> Verdict:
    ours = error.details.is_caused_by(FanfoldError)
    return Verdict.of(lifecycle.broken(error.details.message if ours else None))
