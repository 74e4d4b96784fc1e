# /// script
# dependencies = ["dbos==3.9.0", "openai[aiohttp]==3.77.0"]
# ///
"""DBOS on SQLite: concurrent steps in one workflow, which spares it a queue's polling."""

import asyncio

from calls import review, sum_up
from dbos import DBOS
from job import IN_FLIGHT, measure

DBOS(config={"name": "benchmark", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
slots = asyncio.Semaphore(IN_FLIGHT)


@DBOS.step()
async def each(item):
    async with slots:
        return await review(item)


@DBOS.step()
async def reduce(texts):
    return await sum_up(texts)


@DBOS.workflow()
async def run(items):
    texts = await asyncio.gather(*map(each, items))
    await reduce(texts)
    return len(texts)


async def main():
    DBOS.launch()
    await measure(run)


asyncio.run(main())
DBOS.destroy()
