"""Which earlier run a command or a program takes over from when it is run again.

A rerun is a new run, so it keeps no answer that an edit has outdated. It joins the earlier run's
`Series`, and so its tools get the same idempotency keys.

Each start leaves two marks in the store. One is under the job's name, and finds it again after an
edit. The other is under its plan and input, and finds each stage of a program with several.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.json import decode

from fanfold import limits
from fanfold.errors import StoreError
from fanfold.orchestration import lifecycle
from fanfold.orchestration.engines import driver_locks
from fanfold.orchestration.records import Run, Series
from fanfold.service.runs import Runs
from fanfold.values import digest, encode

UNFINISHED = ("Suspended", "Failed", "Canceled")

Ending = Literal["crashed", "left"] | None
"""How a process ended before its job did: by a kill or an error, or by itself."""


class Work(NamedTuple):
    name: str
    """What stays the same through an edit, such as the plan's file."""
    plan: str
    input: str
    """These two are hashes."""


class _Mark(Struct):
    run: str
    process: str
    work: Work
    number: int
    """How many earlier calls of its process had the same name. A retry is not another call."""
    time: float


class Reruns:
    def __init__(self, runs: Runs, *, staged: bool) -> None:
        """A program is `staged`: it may have more to do after a run has completed."""
        self._runs = runs
        self._leases = runs.store.leases
        self._staged = staged
        self._process = secrets.token_hex(8)
        self._lock: driver_locks.DriverLock | None = None
        self._last = ""
        self._own: dict[str, _Mark] = {}
        """This process's latest start under each name."""
        self._replaced: dict[str, _Mark] = {}
        """The mark that each run which is about to start has taken over."""
        self._latest: dict[str, str] = {}
        """This process's latest run in each series that it has joined."""

    async def series(self, run: Run, work: Work) -> Series:
        """The series that a new run is to join or begin."""
        own = self._own.get(work.name)
        # A program that has gone on to other items is not trying its last call again.
        retried = own if own and own.work.input == work.input else None
        names = _names(run, work, own.number + 1 if own else 0)
        exact, named = [await self._read(name) for name in names]
        for mark in filter(None, (exact, retried, named)):
            if mark.process == self._process and mark.time > run.created:
                continue  # The two were started side by side, and that one was quicker.
            earlier = await self._runs.look_up(mark.run)
            if not (earlier and earlier.series):
                continue
            # Two different calls of one process must never have the same keys.
            if self._latest.get(earlier.series.id, earlier.id) != earlier.id:
                continue
            ending = await self._ending(mark.process)
            # A program that repeats a call for ever must not find each of its old rounds.
            is_stage = mark is exact or (not own and mark.work.plan == work.plan)
            if not self._is_unfinished(earlier, ending, is_stage=is_stage):
                continue
            # With another input, a program's run may be other work that a server is to finish.
            if earlier.active and (mark.work.input == work.input or not self._staged):
                await self._suspend(earlier)
            self._replaced[run.id] = mark
            lenders = (*earlier.series.lenders, earlier.id)
            lends = self._lends(earlier, run, ending)
            return Series(earlier.series.id, earlier.id, lenders if lends else ())
        return Series(run.id)

    async def _read(self, name: str) -> _Mark | None:
        terms = (await self._leases.holders(name)).get("")
        return decode(terms, type=_Mark) if terms else None

    def _is_unfinished(self, earlier: Run, ending: Ending, *, is_stage: bool) -> bool:
        if earlier.status == "Completed":
            # In a later epoch, it was someone else who finished the job.
            return bool(self._staged and is_stage and ending and earlier.epoch == 1)
        return ending == "crashed" if earlier.active else earlier.status in UNFINISHED

    async def _suspend(self, earlier: Run) -> None:
        """A server or a worker would otherwise go on with what the rerun replaces."""
        store = self._runs.store
        stopped = await lifecycle.stop(store, earlier, "Suspended", fault=lifecycle.ORPHANED)
        await self._runs.engine.notify(stopped)

    def _lends(self, earlier: Run, run: Run, ending: Ending) -> bool:
        """With reuse off, replies are handed on only after a stop that nobody chose."""
        if run.reuse == "fresh" != earlier.reuse or earlier.status in ("Failed", "Canceled"):
            return False
        is_held_up = earlier.status == "Suspended" and earlier.fault != lifecycle.INTERRUPTED
        is_recent = earlier.created > time.time() - limits.LENDING_SECONDS
        return is_recent and (is_held_up or ending == "crashed")

    async def _ending(self, process: str) -> Ending:
        terms = (await self._leases.holders(_lease(process))).get("")
        if not terms or await driver_locks.alive(self._runs.home, self._runs.store, process):
            return None
        return "left" if terms == b"left" else "crashed"

    async def mark(self, run: Run, work: Work) -> None:
        """Call it once the run is stored, and before it does anything."""
        assert run.series
        own = self._own.get(work.name)
        number = own.number + (own.run != run.series.previous) if own else 0
        mark = self._own[work.name] = _Mark(run.id, self._process, work, number, time.time())
        marks: dict[str, bytes | None] = {}
        if replaced := self._replaced.pop(run.id, None):
            self._latest[run.series.id] = run.id
            # Otherwise undoing an edit would find the job unfinished, long after it has ended.
            marks |= dict.fromkeys(_names(run, replaced.work, replaced.number))
        marks |= dict.fromkeys(_names(run, work, number), encode(mark))
        if not self._lock:
            self._lock = driver_locks.DriverLock(self._runs.home, self._runs.store, self._process)
            marks[_lease(self._process)] = b"open"
        self._last = run.id
        await asyncio.gather(*(self._hold(name, terms) for name, terms in marks.items()))

    async def close(self, *, crashed: bool) -> None:
        if not self._lock:
            return
        with suppress(StoreError):
            last = await self._runs.look_up(self._last)
            is_unfinished = bool(last and last.status in UNFINISHED)
            # A command leaves its run unfinished only when it is interrupted.
            if not (crashed or (is_unfinished and not self._staged)):
                await self._hold(_lease(self._process), b"left" if is_unfinished else None)
        await self._lock.release()

    async def _hold(self, name: str, terms: bytes | None) -> None:
        await self._leases.hold(name, "", limits.RERUN_SECONDS, lambda _: terms)


def _names(run: Run, work: Work, number: int) -> tuple[str, str]:
    exact = digest(run.agent, work.plan, work.input)
    named = digest(run.agent, work.name, str(number))
    return f"job/{exact}", f"job/{named}"


def _lease(process: str) -> str:
    return f"process/{process}"
