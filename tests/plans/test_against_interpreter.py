"""Drawn plans end as the plain interpreter says, however they are run and whatever came before.

`FANFOLD_TEST_SEEDS=1000` draws more of them.
"""

import asyncio
import json
import os
import re
import warnings
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pytest

from fanfold import App, Conflict, Invalid, NotFound, read_data
from fanfold.service.cli.survey import of_plan
from tests.plans import world
from tests.plans.generator import draw
from tests.plans.interpreter import Interpreter, RunFails, text
from tests.support import plan, until, write_app
from tests.vendor import Vendor

SEEDS = range(int(os.environ.get("FANFOLD_TEST_SEEDS", "60")))
pytestmark = pytest.mark.parametrize("seed", SEEDS)


class Interrupted(Exception):
    """It ends a program as Ctrl-C would."""


@dataclass
class Case:
    root: Path
    model: Vendor
    random: Random
    tasks: list
    input: list
    expected: Interpreter
    ending: str
    reuse: bool
    pack: int
    economy: str | None
    asked: list
    """Each task that the model's script has seen, outside a tool's round."""

    def app(self, **budgets):
        env = self.model.env_for("openai") | {"FANFOLD_REUSE": str(self.reuse).lower()}
        return App(write_app(self.root, world.files(self.pack, self.economy, **budgets)), env=env)

    async def run(self, app, **how):
        run = await app.start(plan(*self.tasks), self.input, **how)
        while (await app.settle(run, asked=True)).active:
            for question in await app.pending(run):
                with suppress(Conflict, NotFound):  # Another task may have failed the run.
                    await app.respond(run, question.request_id, world.ANSWERS[question.prompt])
        return await app.status(run)


@pytest.fixture
def model(monkeypatch):
    # Drawn maps are too small to fill a pack, and their batches end at once.
    monkeypatch.setattr("fanfold.specialists.models.wrappers.packing.QUIET", 0.02)
    monkeypatch.setattr("fanfold.orchestration.activities.batches.buying.SHORTEST_POLL", 0.01)
    monkeypatch.setattr("fanfold.orchestration.activities.batches.buying.BUDGET_POLL", 0.05)
    monkeypatch.setattr("fanfold.limits.BATCH_LANDING_SECONDS", 0.3)
    with Vendor(world.script) as vendor:
        yield vendor


@pytest.fixture
def case(seed, tmp_path, model):
    rows, tasks = draw(seed)
    input = [row.source for row in rows]
    if "path" in input[0]:
        (folder := tmp_path / "in").mkdir()
        for file in input:
            (folder / file["path"]).write_bytes(world.content(file))
        with warnings.catch_warnings(action="ignore"):
            input = read_data(folder)
    expected, ending = Interpreter(rows, tasks), "Failed"
    with suppress(RunFails):
        expected.run()
        ending = "Refused" if expected.refused else "Completed"
    asked = []

    def script(request):
        asked.extend([] if request.tool_results else [request.prompt])
        return world.script(request)

    model.script, random = script, Random(seed)
    savings = random.choice([1, 3]), random.choice([None, None, "flex", "batch"])
    return Case(
        tmp_path, model, random, tasks, input, expected, ending, seed % 2 == 0, *savings, asked
    )


def answers(value):
    """A result without the text beside its data, whose spacing is the model's."""
    if isinstance(value, list):
        return list(map(answers, value))
    if not isinstance(value, dict):
        return value
    return {k: answers(v) for k, v in value.items() if not (k == "text" and "data" in value)}


async def check_ending(case, app, status):
    is_refused = status["error"] and status["error"]["code"] == "workflow_approval_refused"
    assert ("Refused" if is_refused else status["runtime_status"]) == case.ending, status["error"]
    if case.ending == "Failed":
        assert ("guarded" in str(world.effects(case.root))) <= ("Yes?" in str(case.tasks))
        return
    done = case.expected.shown
    assert answers(status["output"]["results"]) == {n: answers(o.value) for n, o in done.items()}
    written = {task["id"] for task in case.tasks}
    assert case.expected.refused == {
        each["node_id"]: [name for name in each["stops"] if name in written]
        for each in status["not_approved"]
    }

    missing = [
        (name if row is outcome.own else f"{name}[{index}]", row.error)
        for name, outcome in done.items()
        for index, row in enumerate(outcome.rows or [outcome.own])
        if row.status == "failed"
    ]
    if not any(code == "file_unreadable" for _, code in missing):
        rows = enumerate(case.expected.rows)
        missing[:0] = [(f"input[{index}]", row.error) for index, row in rows if row.error]
    assert [(each["node_id"], each["code"]) for each in status["missing"]] == missing
    assert status["counts"]["failed"] == len(missing)
    assert status["partial"] == (bool(missing) and not is_refused)

    for name, outcome in done.items():
        rows = await app.results(status["workflow_id"], name)
        wanted = [outcome.own] * len(rows) if outcome.rows is None else outcome.rows
        assert partial(rows) == partial(wanted), name

    keys = defaultdict(set)
    for task, what, key in world.effects(case.root):
        keys[task.partition("-round")[0], text(what)].add(key)
    assert {effect: len(each) for effect, each in keys.items()} == case.expected.effects
    assert len(set().union(*keys.values())) == case.expected.effects.total()


def check_calls(case, promised, status):
    calls = case.expected.calls
    for task in (task for task in promised if task["calls"]):
        least, most = task["calls"]["least"], task["calls"]["most"]
        assert status["partial"] or least <= calls[task["id"]], task
        assert most is None or calls[task["id"]] <= most, task
    # A row that is refused is asked again after its pack or its batch, and so are its neighbours.
    is_asked_once = (case.pack, case.economy != "batch") == (1, True) or "bad" not in str(
        case.asked
    )
    if is_asked_once and not case.reuse:
        asked = Counter(prompt.split()[0] for prompt in case.asked)
        tasks = (each for task in case.tasks for each in task.get("tasks", [task]))
        asking = (task["id"] for task in tasks if task["type"] == "sub_agent")
        assert asked == +Counter({name: calls[name] for name in asking})


async def check_python(case, app):
    """Each map and reduce that reads nothing but its items is one call, over the call before."""
    made = {"${input}": case.input}
    for task in (task for task in case.tasks if task["type"] == "sub_agent"):
        over, when = task.get("for_each") or task.get("reduce"), task.get("when")
        if (
            over not in made
            or "${t" in task["task"]
            or "response_schema" in task
            or (when and "${item" not in when["ref"])
            # Alone, it would leave out the images that the plan's other tasks bring in.
            or (over == "${input}" and case.expected.sends_files and "files" not in task)
        ):
            continue
        if "for_each" in task:
            how = {
                name: task[name]
                for name in ("distinct", "votes", "review", "files")
                if name in task
            }
            rows = await app.map(task["agent"], made[over], task["task"], when=when, **how)
        else:
            how = {
                "group_by": task.get("group_by"),
                "each": task["each"],
                "review": task.get("review"),
            }
            rows = await app.reduce(task["agent"], made[over], task["task"], **how)
        made[f"${{{task['id']}.result}}"], outcome = rows, case.expected.done[task["id"]]
        wanted = [outcome.own] if outcome.rows is None else outcome.rows
        assert [(row.status, row.result) for row in rows] == [
            (row.status, row.result and row.result.get("data", row.result["text"]))
            for row in wanted
        ], task
        assert partial(rows) == partial(wanted), task


async def check_follow_up(case, app, status):
    """The later tasks end as they did, as a plan of their own that reads the rest from this run."""
    cut = case.random.randrange(len(case.tasks))
    earlier, later = {task["id"] for task in case.tasks[:cut]}, case.tasks[cut:]
    later = [task | {"depends_on": [*{*task.get("depends_on", ())} - earlier]} for task in later]
    reference = rf"\$\{{(?=({'|'.join(earlier)})\.)"
    written = re.sub(reference, f"${{runs.{status['workflow_id']}.", json.dumps(later))
    read, states = re.findall(reference, json.dumps(later)), status["tasks"]
    if any(task["id"] in read and task["state"] != "completed" for task in states):
        with pytest.raises(Invalid, match="it must have completed"):
            await app.start(plan(*json.loads(written)), case.input)
    elif read and case.expected.sends_files == ('"files"' in written):
        case.asked.clear()
        again = await replace(case, tasks=json.loads(written)).run(app)
        found, wanted = (answers(each["output"]["results"]) for each in (again, status))
        assert [found.get(t["id"]) for t in later] == [wanted[t["id"]] for t in later]
        assert earlier.isdisjoint(prompt.split()[0] for prompt in case.asked)


def partial(rows):
    return [row.partial for row in rows if row.status == "completed"]


def refusal(case):
    if "Which?" in str(case.tasks):
        return pytest.raises(Invalid, match=r"workflow_approval_choice_unread|query_invalid")
    if "WHERE amount" in str(case.tasks) and "#N/A" in str(case.input):
        return pytest.raises(Invalid, match=r"column amount .* \(row \d\)")
    return nullcontext()


async def test_after_a_check_and_a_trial_and_from_python(case):
    with refusal(case):
        async with case.app() as app:
            promised = await of_plan(app, plan(*case.tasks), case.input, None)
            with suppress(Invalid):
                await case.run(app, sample=2)
            assert world.effects(case.root) == []

            case.asked.clear()
            await check_ending(case, app, status := await case.run(app))
            if case.ending == "Completed":
                check_calls(case, promised, status)
                await check_python(case, app)
                await check_follow_up(case, app, status)


async def test_after_a_stop_and_a_rerun(case):
    budget = case.random.choice([1_000, 4_000, 8_000, 50_000])
    status, requests = None, case.random.choice([1, 3, 6, 1_000])
    with refusal(case):
        with suppress(Interrupted):
            async with case.app(max_tokens=budget) as app:
                running = asyncio.ensure_future(case.run(app))
                await until(lambda: running.done() or len(case.asked) >= requests)
                if running.cancel():
                    raise Interrupted
                status = running.result()
                assert status["usage"]["total_tokens"] <= budget
        async with case.app() as app:
            if not status or status["runtime_status"] == "Suspended":
                status = await case.run(app)
            await check_ending(case, app, status)
