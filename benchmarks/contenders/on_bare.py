"""The limit: the same calls, with nothing stored."""

import asyncio

from calls import review, sum_up
from job import IN_FLIGHT, measure


async def run(items):
    texts, todo = {}, enumerate(items)

    async def work():
        for index, item in todo:
            texts[index] = await review(item)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))
    await sum_up(texts[index] for index in sorted(texts))
    return len(texts)


asyncio.run(measure(run))
