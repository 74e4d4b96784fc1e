"""The Durable engine at size, on a loopback task hub with `fanfold worker` processes.

python -m benchmarks durable                            all four, on SQLite
python -m benchmarks.durable crash --azurite --scale 0.2
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

from fanfold.testing import Error, ScriptedModel
from tests.azurite import running_azurite
from tests.hub import DurableApp, Hub, worker_process
from tests.scripts import markers
from tests.support import ask, call, plan, until, write_app

BENCHMARKS = []
FILES = {"agents.config.yaml": "model: m\nmodels: {m: {max_input_tokens: 16000}}"}
FIRST = ask("first", "first <${item}>", for_each="${input}")
SECOND = ask("second", "second ${item.result.text}", for_each="${first.result}")


@dataclass(frozen=True)
class Options:
    azurite: bool = False
    scale: float = 1

    def size(self, items):
        return int(items * self.scale)


def benchmark(measure):
    @wraps(measure)
    def run(**options):
        print(f"{measure.__name__}: {measure.__doc__}", flush=True)
        asyncio.run(measure(Options(**options)))

    BENCHMARKS.append(run)
    return run


def merge(source):
    return ask("all", "merge ${items}", "writer", reduce=f"${{{source}.result}}")


def numbered(items):
    return [f"<{index}>" for index in range(items)]


class Script:
    """Answers with the markers in its prompt, and counts what it was paid for."""

    def __init__(self):
        self.latency = 0.0
        self.refused = set()
        self.bought = Counter()

    async def __call__(self, request):
        if request.prompt in self.refused:
            return Error(400)
        self.bought[request.prompt] += 1
        await asyncio.sleep(self.latency)
        return "".join(markers(request.prompt))

    @property
    def repeated(self):
        return self.bought.total() - len(self.bought)


@asynccontextmanager
async def cluster(options, workers, max_activities=64):
    async with AsyncExitStack() as stack:
        enter, script = stack.enter_context, Script()
        root = Path(enter(tempfile.TemporaryDirectory()))
        hub = enter(Hub(lock=2))
        env = enter(ScriptedModel(script, record=False)).env | hub.env
        if options.azurite:
            storage = enter(running_azurite(Path(enter(tempfile.TemporaryDirectory()))))
            env |= {"AzureWebJobsStorage": storage}
        write_app(root, FILES, max_nodes=100_000)
        processes = [enter(worker_process(root, env, max_activities)) for _ in range(workers)]
        app = await stack.enter_async_context(DurableApp(root, env=env, max_activities=0))
        yield SimpleNamespace(app=app, hub=hub, script=script, workers=processes)


async def timed(app, tasks, items):
    started = time.monotonic()
    run = await app.settle(await app.start(plan(*tasks), list(range(items))))
    assert run.status == "Completed", run.fault
    return time.monotonic() - started


@benchmark
async def partitions(options):
    """Two maps and a tree reduce, which fail in the middle and are resumed."""
    items = options.size(5000)
    async with cluster(options, workers=1) as c:
        c.script.refused = {f"second <{items // 2}>"}
        started = time.monotonic()
        run = await c.app.start(plan(FIRST, SECOND, merge("second")), list(range(items)))
        assert (await c.app.settle(run)).status == "Failed"
        c.script.refused.clear()
        await c.app.resume(run)
        assert (await c.app.settle(run)).status == "Completed"
        seconds = time.monotonic() - started
        assert markers((await c.app.result(run, "all"))["text"]) == numbered(items)
        assert not c.script.repeated

        print(f"{items:,} items, {len(c.script.bought):,} calls, none repeated, {seconds:.1f} s")
        for kind, dots in (("run", 1), ("partition", 2)):
            found = [events for name, events in c.hub.histories.items() if name.count(".") == dots]
            size = max(sum(event.ByteSize() for event in events) for events in found)
            longest = f"{max(map(len, found)):,} events, {size / 1000:.0f} KB"
            print(f"{len(found)} {kind} histories, the longest {longest}")


@benchmark
async def crash(options):
    """Two workers share a map and a reduce. One is killed, and then the hub drops every line."""
    items = options.size(5000)
    async with cluster(options, workers=2, max_activities=16) as c:
        c.script.latency = 0.02
        big = call("big", "echo", {"value": "${input.big}"})
        tasks = plan(FIRST | {"for_each": "${input.items}"}, merge("first"), big)
        started = time.monotonic()
        run = await c.app.start(tasks, {"items": list(range(items)), "big": "x" * 5_000_000})

        async def stored_after(share):
            await until(lambda: len(c.script.bought) > items * share, timeout=600)
            done = (e for e in await c.app.result(run, "first") if e["status"] == "completed")
            prompts = [f"first <{entry['index']}>" for entry in done]
            return {prompt: c.script.bought[prompt] for prompt in prompts}

        before_kill = await stored_after(1 / 3)
        c.workers[0].kill()
        before_restart = await stored_after(2 / 3)
        c.hub.hang_up()
        await asyncio.sleep(2)
        c.hub.listen()

        assert (await c.app.settle(run)).status == "Completed"
        seconds = time.monotonic() - started
        assert markers((await c.app.result(run, "all"))["text"]) == numbered(items)
        assert len(await c.app.result(run, "big")) == 5_000_000
        for stored in (before_kill, before_restart):
            assert all(c.script.bought[prompt] == times for prompt, times in stored.items())
        print(
            f"{items:,} items in {seconds:.1f} s; {c.hub.redelivered} work items redelivered, "
            f"{c.script.repeated} calls in flight repeated, no stored result bought again"
        )


@benchmark
async def flat(options):
    """Time for each item of a map with an instant model, small and large."""
    each = []
    async with cluster(options, workers=1) as c:
        await timed(c.app, [FIRST], 300)
        for items in (500, options.size(10_000)):
            each.append(await timed(c.app, [FIRST], items) / items)
            print(f"{items:,} items: {each[-1] * 1000:.2f} ms each")
    print(f"{each[1] / each[0]:.2f}x (target: at most 1.5x)")


@benchmark
async def workers(options):
    """A map whose calls take half a second, 32 at once, on workers that take 16 each."""
    items, seconds = options.size(1024), []
    for count in (1, 2):
        async with cluster(options, workers=count, max_activities=16) as c:
            await timed(c.app, [FIRST], 64)
            c.script.latency = 0.5
            seconds.append(await timed(c.app, [FIRST], items))
            print(f"{count} worker(s), {items:,} items: {seconds[-1]:.1f} s")
    print(f"{seconds[0] / seconds[1]:.2f}x (target: at least 1.7x)")


def main():
    known = {each.__name__: each for each in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--azurite", action="store_true", help="store in Azurite, not SQLite")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of items")
    options = parser.parse_args()
    if unknown := set(options.names) - known.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    for name in options.names or known:
        known[name](azurite=options.azurite, scale=options.scale)


if __name__ == "__main__":
    main()
