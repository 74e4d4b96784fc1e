"""Schedulers that replay histories of format version 1, in which they also kept the token budget.

Today's activities report no tokens. So once the old events are replayed, these act like the others.
"""

from msgspec.structs import replace

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.orchestration.records import Allowance, Fault, Graph
from fanfold.orchestration.scheduler.commands import Job
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.outcomes import Outcome, Settled, Verdict
from fanfold.orchestration.scheduler.partitions import (
    Partition,
    PartitioningScheduler,
    PartitionScheduler,
    PartitionVerdict,
)


class _Counting(Scheduler):
    _spent = 0

    def _spends(self, job: Job) -> bool:
        tasks = job.digests if isinstance(job, Partition) else (job.task,)
        return any(self._machines[task].vertex.type == "sub_agent" for task in tasks)

    def _admit(self, job: Job) -> Job | None:
        if self._spent >= self.allowance.tokens and self._spends(job):
            used = f"the run has used its {self.allowance.tokens:,} tokens (workflows.max_tokens)"
            message = f"{used}; resume it with a higher --max-tokens"
            self.halt(Fault.of(Failure(Code.OUT_OF_TOKENS, message)))
            return None
        return super()._admit(job)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        self._spent += outcome.tokens
        super()._finished(job, outcome)

    def _verdict(self) -> Verdict:
        return replace(super()._verdict(), tokens=self._spent)


class Version1Run(_Counting, PartitioningScheduler):
    """It lends each partition a share of the tokens that are left."""

    def __init__(self, graph: Graph, allowance: Allowance, spent: int) -> None:
        super().__init__(graph, allowance)
        self._spent = spent
        self._lent = 0

    def _admit(self, job: Job) -> Job | None:
        left = self.allowance.tokens - self._spent - self._lent
        if left <= 0 and self._lent and self._spends(job):
            return None
        admitted = super()._admit(job)
        if not (isinstance(admitted, Partition) and self._spends(job)):
            return admitted
        share = max(1, left * admitted.slots // min(self._free.values()))
        self._lent += share
        return replace(admitted, tokens=share)

    def _finished(self, job: Job, outcome: Outcome) -> None:
        if isinstance(job, Partition) and isinstance(outcome, PartitionVerdict):
            self._lent -= job.tokens
            # Without tokens, it was today's activities that found the whole budget spent.
            if outcome.tokens and outcome.fault and outcome.fault.code == Code.OUT_OF_TOKENS:
                self._spent += outcome.tokens
                self.issue(replace(job, again=True), first=True)
                return
        super()._finished(job, outcome)


class Version1Partition(_Counting, PartitionScheduler):
    def _finished(self, job: Job, outcome: Outcome) -> None:
        # The partition's earlier run has already reported what its stored nodes cost.
        reported = self._job.again and isinstance(outcome, Settled) and outcome.from_store
        super()._finished(job, replace(outcome, tokens=0) if reported else outcome)
