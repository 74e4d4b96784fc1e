"""The Actions that Temporal Cloud would bill, as the development server counts them."""

import asyncio

from benchmarks.harness import EACH, folder, model, show
from tests.support import plan
from tests.temporal import METERED, Temporal, TemporalApp

METRICS_LAG = 2


def calls(seconds):
    return plan(EACH | {"task": f"sleep={seconds} ${{item}}"})


CASES = {
    "32 calls of 10 s": (calls(10), 32),
    "32 calls of 60 s": (calls(60), 32),
    "1,024 calls of 2 s": (calls(2), 1_024),
    "a wait of 60 s": (plan({"id": "pause", "type": "wait", "duration": "PT60S"}), 0),
}


async def measure(temporal, root, env):
    async with TemporalApp(root, env=env) as app:
        for label, (tasks, items) in CASES.items():
            before = temporal.actions()
            status = await app.run(tasks, list(range(items)))
            assert status["runtime_status"] == "Completed"
            await asyncio.sleep(METRICS_LAG)
            billed = temporal.actions() - before
            show(label, actions=billed.total(), **billed)


def billed():
    """Maps with 32 calls in flight, and a run that only waits. A client follows each to its end."""
    with Temporal() as temporal, model() as env, folder(max_parallelism=32) as root:
        env |= temporal.new_env() | {"TEMPORAL_NAMESPACE": METERED}
        asyncio.run(measure(temporal, root, env))


BENCHMARKS = (billed,)

if __name__ == "__main__":
    billed()
