"""How much work is unfinished, whichever process is to do it."""

import sys
from contextlib import suppress

from fanfold.errors import NotFound
from fanfold.orchestration.progress import read_progress, summarize
from fanfold.orchestration.stores.protocols import Store


async def read_backlog(store: Store) -> dict[str, int]:
    """The active runs, and the sum of the counts in their statuses."""
    runs = await store.runs.find(active=True, limit=sys.maxsize)
    pending = running = 0
    for run in runs:
        # A run may have been pruned since it was listed.
        with suppress(NotFound):
            counts = summarize(await read_progress(store, run)).counts
            pending += counts.total - counts.ended - counts.running
            running += counts.running
    return {"runs": len(runs), "pending_nodes": pending, "running_nodes": running}
