"""A plain Temporal workflow with one activity an item, and its worker in the same process."""

import asyncio
import os
import secrets
from datetime import timedelta

from calls import review, sum_up
from job import IN_FLIGHT, measure
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

QUEUE = secrets.token_hex(8)
TIMEOUT = timedelta(minutes=10)


@activity.defn
async def each(item: str) -> str:
    return await review(item)


@activity.defn
async def reduce(texts: list[str]) -> str:
    return await sum_up(texts)


@workflow.defn
class MapReduce:
    @workflow.run
    async def run(self, items: list[str]) -> int:
        slots = asyncio.Semaphore(IN_FLIGHT)

        async def one(item):
            async with slots:
                return await workflow.execute_activity(each, item, start_to_close_timeout=TIMEOUT)

        texts = await asyncio.gather(*map(one, items))
        await workflow.execute_activity(reduce, texts, start_to_close_timeout=TIMEOUT)
        return len(texts)


async def main():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])

    def run(items):
        id = secrets.token_hex(8)
        return client.execute_workflow(MapReduce.run, items, id=id, task_queue=QUEUE)

    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[MapReduce],
        activities=[each, reduce],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        await measure(run)


asyncio.run(main())
