"""Fanfold through its Python interface, with default durability and logging.

Reuse is on, so each reply is looked for and stored. The run is fresh, so none is reused.
"""

import asyncio
import os

from job import JOB, measure

from fanfold import App


async def main():
    async with App(".", env=os.environ | {"FANFOLD_REUSE": "true"}) as app:

        async def run(items):
            status = await app.run(JOB["plan"], items, fresh=True)
            assert status["runtime_status"] == "Completed", status["error"]
            assert not status["usage"]["reused_replies"]
            return len(status["output"]["results"]["each"])

        await measure(run)


asyncio.run(main())
