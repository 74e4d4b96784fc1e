"""How much work is unfinished, whichever process is to do it."""

import asyncio
import sys

from fanfold.errors import NotFound
from fanfold.orchestration.progress import read_progress, summarize
from fanfold.orchestration.records import Counts, Run
from fanfold.orchestration.stores.protocols import Store

RUNS_AT_ONCE = 32


async def read_backlog(store: Store) -> dict[str, int]:
    """The active runs, and the sum of the counts in their statuses."""
    runs = await store.runs.find(active=True, limit=sys.maxsize)
    counts: list[Counts] = []
    for start in range(0, len(runs), RUNS_AT_ONCE):
        some = runs[start : start + RUNS_AT_ONCE]
        counts += await asyncio.gather(*(_counts(store, run) for run in some))
    return {
        "runs": len(runs),
        "pending_nodes": sum(each.total - each.ended - each.running for each in counts),
        "running_nodes": sum(each.running for each in counts),
    }


async def _counts(store: Store, run: Run) -> Counts:
    try:
        return summarize(run, await read_progress(store, run)).counts
    except NotFound:  # The run has been pruned since it was listed.
        return Counts()
