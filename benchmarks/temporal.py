"""The Temporal engine at size, on Temporal's development server and PostgreSQL.

python -m benchmarks temporal                           all three
python -m benchmarks.temporal flat --scale 0.1
"""

import argparse
import asyncio
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median

from benchmarks.durable import timed
from benchmarks.harness import EACH, MAP_REDUCE, contend, folder, model, show
from tests.hub import worker_process
from tests.postgres import running_postgres
from tests.temporal import Temporal, TemporalApp


@contextmanager
def servers():
    """The settings that lead to a model, to Temporal with its default settings, and to a store."""
    with (
        tempfile.TemporaryDirectory() as state,
        Temporal(Path(state) / "temporal.db", settings={}) as temporal,
        running_postgres() as postgres,
        model() as env,
    ):
        yield env | temporal.new_env() | postgres.env()


@asynccontextmanager
async def cluster(workers, max_activities, slots):
    async with AsyncExitStack() as stack:
        env = stack.enter_context(servers())
        root = stack.enter_context(folder(max_parallelism=slots))
        for _ in range(workers):
            stack.enter_context(worker_process(root, env, max_activities))
        app = await stack.enter_async_context(TemporalApp(root, env=env, max_activities=0))
        await timed(app, [EACH], 300)  # It takes the lazy imports.
        yield app


def flat(scale=1.0):
    """Time for each item of a map and a reduce with an instant model, small and large."""

    async def measure():
        async with cluster(workers=1, max_activities=64, slots=64) as app:
            for items in (1_000, int(20_000 * scale)):
                each.append(await timed(app, MAP_REDUCE["tasks"], items) / items)
                events = (await app.history((await app.runs())[0]["workflow_id"])).events
                show(f"{items:,} items", ms_each=each[-1] * 1000, history_events=len(events))

    each = []
    asyncio.run(measure())
    show("flat (target: at most 1.5)", large_over_small=each[1] / each[0])


def workers(scale=1.0):
    """A map whose calls take half a second, 32 at once, on workers that take 16 each."""
    items = int(1024 * scale)

    async def measure(count):
        async with cluster(count, max_activities=16, slots=32) as app:
            return await timed(app, [EACH | {"task": "sleep=0.5 ${item}"}], items)

    one, two = (asyncio.run(measure(count)) for count in (1, 2))
    show(f"{items:,} slow items (target: 1.8)", one_worker=one, two_workers=two, speedup=one / two)


def plain(scale=1.0):
    """The same job on this engine, and as a plain workflow with one activity an item."""
    items = [f"item {index}" for index in range(int(2_000 * scale))]
    seconds = {"fanfold_temporal": [], "temporal": []}
    with servers() as env:
        for _ in range(3):
            for name, times in seconds.items():
                times.append(contend(name, env, items, in_flight=64)["seconds"])
    ours, theirs = map(median, seconds.values())
    show(f"{len(items):,} items (target: 2)", fanfold=ours, plain=theirs, speedup=theirs / ours)


BENCHMARKS = (flat, workers, plain)

if __name__ == "__main__":
    known = {each.__name__: each for each in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=known)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of items")
    options = parser.parse_args()
    known[options.name](options.scale)
