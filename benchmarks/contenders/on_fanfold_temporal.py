"""Fanfold on its Temporal engine, with its worker in the same process.

Reuse is on, so each reply is looked for and stored. The run is fresh, so none is reused.
"""

import asyncio
import os

from job import IN_FLIGHT, JOB, measure

from fanfold import App
from fanfold.service.background.worker import worker_of


async def main():
    async with (
        App(".", env=os.environ | {"FANFOLD_REUSE": "true"}) as app,
        worker_of(app, IN_FLIGHT),
    ):

        async def run(items):
            status = await app.run(JOB["plan"], items, fresh=True)
            assert status["runtime_status"] == "Completed", status["error"]
            return len(status["output"]["results"]["each"])

        await measure(run)


asyncio.run(main())
