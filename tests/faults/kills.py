"""Kills runs at seeded random moments, and checks what survives.

`python -m tests.faults.kills 200` prints the figures for that many kills.
"""

import asyncio
import hashlib
import json
import multiprocessing
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

from fanfold import App, limits
from fanfold.orchestration.activities.batches import buying
from fanfold.testing import Error
from tests.support import MAIN, ask, call, plan, specialist, write_app
from tests.vendor import Vendor

IN_FLIGHT = 6
PACK = 4
CONTINUE = {"continue_on_error": True}
ODD = {"ref": "${item.odd}", "operator": "equals", "value": True}
YES = {"type": "boolean"}
REVIEW = {"agent": "writer", "task": "judge"}
PLANS = (
    plan(
        ask("one", "one ${item.n}", for_each="${input}", execution=CONTINUE),
        ask("two", "two ${item.result.text}", for_each="${one.result}"),
        ask("all", "${items}", "writer", reduce="${two.result}"),
        call("out", "publish", {"text": "${all.result.text}"}),
    ),
    plan(
        ask("odd", "odd ${item.n}", for_each="${input}", when=ODD),
        {"id": "pause", "type": "wait", "duration": "PT0.1S"},
        ask("late", "late ${item.n}", for_each="${input}", depends_on=["pause"]),
        call("out", "publish", {"both": ["${odd.result}", "${late.result}"]}),
    ),
    plan(
        ask("t0", "start"),
        ask("t1", "start again"),
        *(ask(f"t{n}", f"${{t{n - 2}.result.text}} ${{t{n // 2}.result}}") for n in range(2, 40)),
        call("out", "publish", {"text": "${t38.result.text} ${t39.result.text}"}),
    ),
    # One item fails until the first resume, which asks again and must send only that item.
    plan(
        ask("draft", "draft ${item.n}", for_each="${input}"),
        call(
            "vet",
            "vet",
            {"n": "${index}", "text": "${item.result.text}"},
            for_each="${draft.result}",
            execution=CONTINUE,
        ),
        {"id": "gate", "type": "approval", "prompt": "Send?", "depends_on": ["vet"]},
        call(
            "send",
            "publish",
            {"to": "${index}", "text": "${item.result}"},
            for_each="${vet.result}",
            depends_on=["gate"],
        ),
        ask("done", "It is sent.", depends_on=["send"]),
    ),
    plan(
        ask("pack", "pack ${item.n}", "packer", for_each="${input}"),
        ask("poll", "vote ${item.n}", "packer", for_each="${input}", votes=3, response_schema=YES),
        call("out", "publish", {"text": "${item.result.text}"}, for_each="${pack.result}"),
    ),
    plan(
        ask("first", "batch ${item.n}", "batcher", for_each="${input}"),
        ask("then", "batch ${item.result.text}", "batcher", for_each="${first.result}"),
        call("out", "publish", {"text": "${then.result}"}),
    ),
    plan(
        ask("vote", "vote ${item.n}", for_each="${input}", when=ODD, votes=3, response_schema=YES),
        {
            "id": "loop",
            "type": "repeat",
            "max_rounds": 3,
            "tasks": [
                ask("redo", "redo ${vote.result.1.result.votes} ${rounds}", review=REVIEW),
                call("out", "publish", {"text": "${redo.result.text}"}),
                ask("last", "${redo.result.text}"),
            ],
        },
    ),
)
INPUT = [{"n": n, "odd": n % 2 == 1} for n in range(60)]
BUDGET = 6_000
"""Most plans run out of it, and are resumed with more."""
GRANTS = f"""\
    - agent: packer
    - agent: batcher
  max_parallelism: {IN_FLIGHT}
  max_tokens: {BUDGET}
"""
FILES = {
    "main.agent.md": MAIN.format(keys="", workflows=GRANTS),
    "packer.agent.md": specialist("packer", f"tools: false\npack: {PACK}\n"),
    "batcher.agent.md": specialist("batcher", "tools: false\nmodel: slow\n"),
    "agents.config.yaml": """
        agent_configuration: {max_output_tokens: 100}
        models: {slow: {model: gpt-6-luna, economy: batch}}
    """,
    "tools/vet.py": """
        import pathlib
        from fanfold import workflow_tool

        @workflow_tool
        def vet(args):
            "Pass the text on."
            assert args["n"] != 13 or (pathlib.Path(__file__).parent.parent / "fixed").exists()
            return args["text"]
    """,
}

# Forked from a server that has done the imports, so that a life is spent on the run.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        __name__,
        "fanfold.orchestration.engines.embedded",
        "fanfold.specialists.agent_loop",
        "fanfold.specialists.models.openai_apis",
        "genai_prices.data",
        "openai.resources.chat",
        "openai.resources.responses",
    ]
)


def answer(prompt):
    return hashlib.sha256(prompt.encode()).hexdigest()[:16]


async def script(request):
    await asyncio.sleep(Random(request.prompt).random() / 50)
    if request.prompt.startswith(("vote", "judge")):
        return True if request.prompt[0] == "v" else {"ok": True, "feedback": ""}
    if len(request.prompt) > 1500:
        return Error(400, "Too long.", code="context_length_exceeded")
    return Error(400) if request.prompt == "one 13" else answer(request.prompt)


async def operate(app, run):
    """Do what a person would: approve, raise the budget, fix and resume."""
    while True:
        await app.settle(run, asked=True)
        status = await app.status(run)
        assert status["usage"]["total_tokens"] <= status["max_tokens"], "the budget was passed"
        codes = {each["code"] for each in status["missing"]}
        for question in status["pending"]:
            await app.respond(run, question["request_id"], {"approved": True})
        if status["runtime_status"] == "Running":
            continue
        if status["runtime_status"] == "Suspended":
            await app.resume(run, max_tokens=status["max_tokens"] * 2)
        elif codes & {"workflow_task_execution_unknown", "workflow_process_killed"}:
            (app.root / "fixed").touch()
            await app.resume(run)
        else:
            return status


def live(root, env, tasks, ready):
    # These batches end at once, and are listed as soon as they are sent.
    buying.SHORTEST_POLL, buying.BUDGET_POLL, limits.BATCH_LANDING_SECONDS = 0.01, 0.05, 1
    economy = "batcher" in str(tasks)

    async def run():
        async with App(root, env=env) as app:
            app.runner.require(["analyst"])
            ready.send(True)
            status = await operate(app, await app.start(tasks, INPUT, key="k", economy=economy))
            (root / "status.json").write_text(json.dumps(status))

    asyncio.run(run())


def survives(root, model, tasks, seconds, from_first_call):
    listen, ready = processes.Pipe(duplex=False)
    process = processes.Process(target=live, args=(root, model.env_for("openai"), tasks, ready))
    calls = model.count, len(model.batches.all)
    process.start()
    ready.close()
    listen.recv()
    while from_first_call and (model.count, len(model.batches.all)) == calls and process.is_alive():
        process.join(0.005)
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), f"the run crashed with {process.exitcode}"
    return process.exitcode == 0


def stored_answers(root):
    if not (path := root / ".fanfold/fanfold.db").exists():
        return set()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            return set()
        rows = database.execute("SELECT result FROM nodes WHERE state = 'completed' AND size > 0")
        results = [json.loads(result) for (result,) in rows]
    return {result["text"] for result in results if isinstance(result, dict) and "text" in result}


def ending(root):
    status = json.loads((root / "status.json").read_text())
    status["output"]["results"].pop("pause", None)
    return [status[key] for key in ("runtime_status", "counts", "missing", "output")]


def deliveries(root):
    """How many times each message was sent under each key."""
    return Counter((root / "published.jsonl").read_text().splitlines())


def kill(times, seed=0):
    random, figures, prompts = Random(seed), Counter(), []

    def recording(request):
        """A pack's items come here one by one, and so do a batch's lines."""
        prompts.append(request.prompt)
        return script(request)

    with Vendor(recording, record=False) as model, tempfile.TemporaryDirectory() as scratch:

        def run(tasks, lifetime):
            root = write_app(Path(tempfile.mkdtemp(dir=scratch)), FILES)
            before, batches, kept, kills = len(prompts), len(model.batches.all), set(), 0
            while True:
                seen = len(prompts)
                # On a busy machine, a life timed from its start ends before it has asked anything.
                done = survives(root, model, tasks, lifetime(), figures["kills"] % 3 != 0)
                time.sleep(0.03)  # The model may not yet have read a dead process's last requests.
                asked = set(map(answer, prompts[seen:]))
                now = stored_answers(root)
                figures["results bought twice"] += len(asked & kept)
                figures["results lost"] += len(kept - now)
                if done:
                    sent = deliveries(root)
                    messages = {str(json.loads(line) | {"key": ""}) for line in sent}
                    figures["messages sent under two keys"] += len(sent) - len(messages)
                    repeats = sent.total() - len(sent)
                    figures["sends repeated under their key"] += repeats
                    assert repeats <= kills * IN_FLIGHT, "a finished send was repeated"
                    lines = [str(b) for e in model.batches.all[batches:] for b in e.bodies.values()]
                    figures["lines of batches"] += len(lines)
                    figures["lines of batches sent twice"] += len(lines) - len(set(lines))
                    asked = prompts[before:]
                    # A resume asks for a failed item again, as it should.
                    calls = len(asked) - asked.count("one 13")
                    return [*ending(root), messages], calls, kills
                kept, kills = now, kills + 1
                figures["kills"] += 1
                figures["kills after a call"] += bool(asked)

        def lifetime():
            return random.random() * 0.25 if figures["kills"] < times else 60

        clean = [run(tasks, lambda: 60) for tasks in PLANS]
        while figures["kills"] < times:
            number = -figures["runs"] % len(PLANS)
            ended, calls, kills = run(PLANS[number], lifetime)
            expected, needed, _ = clean[number]
            figures["runs"] += 1
            figures["runs that ended wrongly"] += ended != expected
            figures["items asked again"] += calls - needed
            in_flight = IN_FLIGHT * (PACK if "packer" in str(PLANS[number]) else 1)
            assert calls - needed <= kills * in_flight, "more was repeated than was in flight"
    return figures


if __name__ == "__main__":
    for name, figure in kill(int(sys.argv[1])).items():
        print(f"{name}: {figure}")
