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
    input: str


class Reruns:
    def __init__(self, runs: Runs, *, staged: bool) -> None:
        """A program is `staged`: it may have more to do after a run has completed."""
        self._runs = runs
        self._leases = runs.store.leases
        self._staged = staged
        self._process = secrets.token_hex(8)
        self._lock: driver_locks.DriverLock | None = None
        self._last = ""

    async def series(self, run: Run, work: Work) -> Series:
        """The series that a new run is to join or begin."""
        for name, exact in zip(_names(run, work), (True, False), strict=True):
            if not (terms := (await self._leases.holders(name)).get("")):
                continue
            mark = decode(terms, type=_Mark)
            if not exact and mark.process == self._process and mark.input != work.input:
                continue  # The program has gone on to other items.
            if (earlier := await self._runs.look_up(mark.run)) and earlier.series:
                ending = await self._ending(mark.process)
                if await self._takes_over(earlier, ending, exact=exact):
                    lenders = (*earlier.series.lenders, earlier.id)
                    lends = self._lends(earlier, run, ending)
                    return Series(earlier.series.id, earlier.id, lenders if lends else ())
        return Series(run.id)

    async def _takes_over(self, earlier: Run, ending: Ending, *, exact: bool) -> bool:
        if earlier.status == "Completed":
            # In a later epoch, it was someone else who finished the job.
            return bool(self._staged and exact and ending and earlier.epoch == 1)
        if not earlier.active:
            return earlier.status in UNFINISHED
        if ending == "crashed" and exact:  # A server or a worker would do the same work again.
            store = self._runs.store
            stopped = await lifecycle.stop(store, earlier, "Suspended", fault=lifecycle.ORPHANED)
            await self._runs.engine.notify(stopped)
        return ending == "crashed"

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
        marks = dict.fromkeys(_names(run, work), encode(_Mark(run.id, self._process, work.input)))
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


def _names(run: Run, work: Work) -> tuple[str, str]:
    exact, named = digest(run.agent, work.plan, work.input), digest(run.agent, work.name)
    return f"job/{exact}", f"job/{named}"


def _lease(process: str) -> str:
    return f"process/{process}"
