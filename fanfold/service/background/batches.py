"""Cancels the batches of a run that was stopped for good, and keeps what they had finished."""

import asyncio
import time

from fanfold.errors import FanfoldError
from fanfold.logs import correlated, log
from fanfold.orchestration.progress import series_with_batches
from fanfold.orchestration.stores.protocols import Store
from fanfold.specialists.runner import Runner

CANCEL_SECONDS = 900
"""OpenAI takes up to ten minutes to cancel a batch."""
SHORTEST_POLL, LONGEST_POLL = 0.1, 15


async def cancel_batches(store: Store, runner: Runner, run_id: str) -> None:
    """Whatever this leaves out is taken up by the next cancel, or by a resume."""
    from fanfold.orchestration.activities.batches.tending import Tending

    began = time.monotonic()
    with correlated(lambda entry: store.logs.append(run_id, entry), workflow_id=run_id):
        while (run := await store.runs.get(run_id)) and not run.active:
            is_out = False
            try:
                for each in await series_with_batches(store, run):
                    for batch in (batch for batch in each.batches if batch.step != "deleted"):
                        await (tending := Tending(store, runner, each, batch)).tend(cancel=True)
                        is_out |= tending.batch.is_out
            except FanfoldError as error:
                log.error("batch_not_cancelled", error=str(error))
                return
            if not is_out or (waited := time.monotonic() - began) > CANCEL_SECONDS:
                return
            await asyncio.sleep(min(max(waited / 4, SHORTEST_POLL), LONGEST_POLL))
