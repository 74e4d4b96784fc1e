"""Each feature at a usual size and at ten times that: the cost of a unit should stay flat."""

import asyncio
import time

from benchmarks.harness import EACH, MAP_REDUCE, show
from benchmarks.interfaces import deployment, seconds_of
from fanfold import App
from fanfold.orchestration.records import Node
from fanfold.service.chat.coordinator import Coordinator
from tests.support import MAIN, ask, call, plan, specialist

GRANT = "    - agent: outsider\n  max_nodes: 100000\n  max_tokens: 1000000000\n"
FILES = {
    "main.agent.md": MAIN.format(workflows=GRANT, keys=""),
    "analyst.agent.md": specialist("analyst", "tools: false\nskills: false\n"),
    "writer.agent.md": specialist("writer", "tools: false\nskills: false\n"),
    "outsider.agent.md": specialist("equipped"),
    "tools/lookup.py": 'def lookup(key: str) -> str:\n    """Look up."""\n    return key\n',
    "skills/style/SKILL.md": "---\nname: style\ndescription: How to write.\n---\nBe brief.\n",
}
SCHEMA = {"type": "object", "properties": {"verdict": {"type": "string"}}, "required": ["verdict"]}
ECHO = call("each", "echo", {"value": "${item}"}, for_each="${input}")


def chain(size):
    links = (ask(f"t{n}", f"${{t{n - 1}.result.text}}") for n in range(1, size))
    return plan(ask("t0", "Begin."), *links)


# By name: the usual size, and the plan and the input for a size.
JOBS = {
    "tool items": (1_000, lambda size: (plan(ECHO), ["x"] * size)),
    "items with a tool, a skill and a schema": (
        300,
        lambda size: (plan(EACH | {"agent": "outsider", "response_schema": SCHEMA}), ["x"] * size),
    ),
    "authored tasks": (100, lambda size: (plan(*(ask(f"t{n}", "Go.") for n in range(size))), None)),
    "results of 100 KB, reduced": (50, lambda size: (MAP_REDUCE, ["size=100000"] * size)),
    "links of a chain": (100, lambda size: (chain(size), None)),
}


def flat(label, seconds):
    (small, first), (large, second) = seconds.items()
    each = {f"ms_each_at_{small}": first / small * 1e3, f"at_{large}": second / large * 1e3}
    show(label, **each, ratio=(second / large) / (first / small))


async def run_all(engine, root, env, shrink):
    async with App(root, env=env) as app:

        async def run(tasks, input):
            status = await app.run(tasks, input)
            assert status["runtime_status"] == "Completed", status["error"]

        async def chat(turns):
            session = str(time.time())
            for _ in range(turns):
                await Coordinator(app).chat("writer", session, "A question of some length. " * 8)

        await run(plan(ask("a", "A warm-up.")), None)
        for name, (usual, job) in JOBS.items():
            sizes = (usual // shrink, usual * 10 // shrink)
            seconds = {size: await seconds_of(run, *job(size)) for size in sizes}
            flat(f"{engine}, {name}", seconds)
        seconds = {size: await seconds_of(chat, size) for size in (20, 200)}
        flat(f"{engine}, turns of a chat", seconds)


def features():
    for engine, shrink in {"embedded": 1, "durable": 5}.items():
        with deployment(engine, FILES) as (root, env):
            asyncio.run(run_all(engine, root, env, shrink))


def million_nodes():
    async def measure(root, env):
        async with App(root, env=env) as app:

            async def probe():
                run = (await app.run(MAP_REDUCE, ["x"] * 1_000))["workflow_id"]
                return {
                    "run": await seconds_of(app.run, MAP_REDUCE, ["x"] * 1_000),
                    "status": await seconds_of(app.status, run, rounds=9),
                    "list": await seconds_of(lambda: app.runs(limit=4), rounds=9),
                }

            empty = await probe()
            for _ in range(100):
                run = (await app.run(plan(call("a", "echo"))))["workflow_id"]
                node = Node(task="m", digest="", epoch=1, state="completed", started=0)
                for index in range(10_000):
                    app.store.nodes.note(run, node.but(index=index, result=b'"%b"' % (b"x" * 200)))
            full = await probe()
        show("With a million nodes stored, over none", **{k: full[k] / empty[k] for k in full})

    with deployment("embedded") as (root, env):
        asyncio.run(measure(root, env))


BENCHMARKS = (features, million_nodes)
