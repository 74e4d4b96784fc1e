"""The store in PostgreSQL, reached directly and through PgBouncer in transaction mode."""

import asyncio
import time
from statistics import median

from benchmarks.durable import timed
from benchmarks.harness import MAP_REDUCE, folder, model, show
from fanfold import App
from tests.pgbouncer import running_pgbouncer
from tests.postgres import running_postgres

ITEMS = 2_000


async def milliseconds(operation):
    times = []
    for _ in range(1_000):
        began = time.perf_counter()
        await operation()
        times.append(time.perf_counter() - began)
    return median(times) * 1000


async def measure(label, env):
    with folder(max_parallelism=32) as root:
        async with App(root, env=env) as app:
            await timed(app, MAP_REDUCE["tasks"], 100)  # It takes the lazy imports.
            each = await timed(app, MAP_REDUCE["tasks"], ITEMS) / ITEMS
            store, run = app.store, (await app.runs())[0]["workflow_id"]
            read = await milliseconds(lambda: store.nodes.get(run, "each", 0))
            write = await milliseconds(lambda: store.documents.put(run, "note", b"{}"))
    show(label, ms_an_item=each * 1000, ms_a_read=read, ms_a_write=write)


def pooler():
    """An item of a map and a reduce with an instant model, and one read and one write alone."""
    with running_postgres() as postgres, model() as env:
        asyncio.run(measure("direct", env | postgres.env()))
        with running_pgbouncer(postgres) as pgbouncer:
            asyncio.run(measure("through PgBouncer", env | pgbouncer.env()))


BENCHMARKS = (pooler,)

if __name__ == "__main__":
    pooler()
