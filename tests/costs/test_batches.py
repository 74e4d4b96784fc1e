"""A map's first requests are bought ahead in batches. None is sent twice, and none is left."""

import asyncio
import json
import os

import pytest
from aiohttp import web

from fanfold import App
from fanfold.testing import Call, Error, Reply
from tests.costs.jobs import JOB, MAP, agrees_with_the_bill, label, labels, on_each_api
from tests.forks import start_python
from tests.support import ask, plan, until

ROWS = list(range(12))
BATCH = {"economy": "batch"}
CREATES = ("POST /batches", "POST /messages/batches")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("fanfold.limits.BATCH_LANDING_SECONDS", 0.3)


def sent(vendor):
    return [len(batch.bodies) for batch in vendor.batches.all]


def nothing_is_left(vendor):
    batches = vendor.batches
    return not batches.files and all(each.deleted for each in batches.all if not each.fields)


async def waiting(app, run, vendor, done):
    """The run's status once its batch is out, and has so many lines done."""
    await until(lambda: vendor.batches.all and len(vendor.batches.all[-1].results) == done)

    async def is_known():
        status = await app.status(run)
        return status if status["batches"] and status["batches"][0]["id"] else None

    return await until(is_known)


@on_each_api
@pytest.mark.parametrize(("keys", "lines"), [("", 12), ("pack: 5", 3), ("reuse: false", 12)])
async def test_a_map_is_bought_at_half_price(open_app, vendor, provider, keys, lines):
    app = await open_app(provider, keys=keys, entry=BATCH)
    status = await app.run(JOB, ROWS, economy=True)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [lines], 0)
    assert (agrees_with_the_bill(status, vendor), nothing_is_left(vendor)) == (True, True)
    assert sum(bool(each.cached) for each in vendor.bill.requests) == lines - 1
    nodes = await app.store.nodes.items(status["workflow_id"], "label", range(12))
    assert all(node.usage.cost for node in nodes)


async def test_claude_uses_batches_by_default_and_azure_its_batch_deployment(open_app, vendor):
    for provider, entry in (
        ("anthropic", {}),
        ("azure_openai", BATCH | {"batch_deployment": "gpt-6-luna-batch"}),
    ):
        await (app := await open_app(provider, entry=entry)).run(JOB, [1], economy=True)
        await app.close()
    models = [body["model"] for batch in vendor.batches.all for body in batch.bodies.values()]
    assert models == ["claude-sonnet-5-6", "gpt-6-luna-batch"]


async def test_the_tier_loses_no_reuse_either_way(open_app, vendor):
    app = await open_app(entry=BATCH)
    await app.run(JOB, [0, 1, 1])
    status = await app.run(JOB, [1, 1, 1, 2, 0], economy=True)
    assert (labels(status), sent(vendor), vendor.count) == ([1, 1, 1, 2, 0], [2], 3)
    assert status["usage"]["reused_replies"] == 3
    await app.run(JOB, [2, 1, 1, 1])
    assert vendor.count == 3


async def test_only_items_that_need_a_request_have_a_line(open_app, vendor):
    odd = {"ref": "${item}", "operator": "not_equals", "value": 4}
    job = plan(MAP | {"distinct": True, "when": odd})
    status = await (await open_app(entry=BATCH)).run(job, [1, 4, 1, 2, 2], economy=True)
    found = [e["result"] and e["result"]["data"]["n"] for e in status["output"]["results"]["label"]]
    assert (found, sent(vendor), vendor.count) == ([1, None, 1, 2, 2], [2], 0)


async def test_a_map_that_follows_another_has_a_batch_of_its_own(open_app, vendor):
    again = ask("again", "Again <${item.result.data.n}>", for_each="${label.result}")
    status = await (await open_app(entry=BATCH)).run(plan(MAP, again), ROWS, economy=True)
    assert (labels(status, "again"), sent(vendor), vendor.count) == (ROWS, [12, 12], 0)


@on_each_api
async def test_what_a_batch_lacks_goes_live(open_app, vendor, provider):
    spoilt = {"<0>": Error(500), "<1>": Reply("{", finish="length"), "<2>": "not JSON"}
    vendor.script = lambda r: spoilt.pop(r.prompt[-3:], None) or {"n": _first(r)}
    vendor.batches.expire_after = 10
    status = await (await open_app(provider, entry=BATCH)).run(JOB, ROWS, economy=True)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12], 5)
    assert (agrees_with_the_bill(status, vendor), nothing_is_left(vendor)) == (True, True)


def _first(request):
    return int(json.dumps(request.body["messages"]).partition("Row <")[2].partition(">")[0])


async def test_a_tools_first_round_is_batched_and_the_tool_runs_once(open_app, vendor):
    vendor.script = lambda request: label(request) if request.tool_results else Call("look")
    look = "import pathlib\ndef look() -> str:\n    'Look.'\n    "
    look += "return str(pathlib.Path(__file__).with_suffix('.log').open('a').write('x'))"
    app = await open_app(keys="tools: {allow: [look]}", entry=BATCH, files={"tools/look.py": look})
    status = await app.run(JOB, ROWS, economy=True)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12], 12)
    assert (app.root / "tools/look.log").read_text() == "x" * 12


@on_each_api
async def test_cancel_keeps_what_was_finished_and_a_resume_sends_the_rest(
    open_app, vendor, provider
):
    app, vendor.batches.hold_after = await open_app(provider, entry=BATCH), 5
    run = await app.start(JOB, ROWS, economy=True)
    [batch] = (await waiting(app, run, vendor, 5))["batches"]
    assert (batch["task"], batch["requests"], batch["id"]) == (
        "label",
        12,
        vendor.batches.all[0].id,
    )
    await app.cancel(run)
    await app.cancel_batches(run)
    status = await app.status(run)
    assert (vendor.batches.all[0].status, status["batches"]) == ("cancelled", [])
    assert (agrees_with_the_bill(status, vendor), nothing_is_left(vendor)) == (True, True)

    vendor.batches.hold_after = 99
    await app.resume(run)
    status = await app.wait(run)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12, 7], 0)
    assert agrees_with_the_bill(status, vendor)


async def test_a_resume_at_the_full_price_cancels_the_batch(open_app, vendor):
    app, vendor.batches.hold_after = await open_app(entry=BATCH), 5
    await waiting(app, run := await app.start(JOB, ROWS, economy=True), vendor, 5)
    await app.suspend(run)
    await app.resume(run, economy=False)
    status = await app.wait(run)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12], 7)


async def test_a_rerun_waits_for_the_batch_that_is_out(open_app, vendor):
    app, vendor.batches.hold_after = await open_app(entry=BATCH), 5
    await waiting(app, run := await app.start(JOB, ROWS, economy=True), vendor, 5)
    await app.suspend(run)
    await app.close()
    app = await open_app(entry=BATCH)
    await waiting(app, rerun := await app.start(JOB, [*ROWS, 12], economy=True), vendor, 5)
    vendor.batches.hold_after = 99
    assert (labels(await app.wait(rerun)), sent(vendor), vendor.count) == ([*ROWS, 12], [12, 1], 0)


@pytest.mark.parametrize("budget", [{"max_tokens": 60_000}, {"max_cost": 0.004}])
async def test_a_budget_covers_what_is_out(open_app, vendor, budget):
    vendor.script = lambda request: Reply(json.dumps(label(request)), usage=(0, 10**6))
    status = await (await open_app(entry=BATCH, **budget)).run(JOB, list(range(40)), economy=True)
    tokens = sum(each.input + each.output for each in vendor.bill.requests)
    assert tokens <= budget.get("max_tokens", tokens)
    assert 0 < vendor.bill.dollars <= budget.get("max_cost", 1)
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Suspended", 0)


@pytest.mark.parametrize("how", ["rerun", "resume"])
async def test_a_batch_that_an_edit_has_outdated_is_cancelled(open_app, vendor, how):
    app, vendor.batches.hold_after = await open_app(entry=BATCH), 5
    await waiting(app, run := await app.start(JOB, ROWS, economy=True), vendor, 5)
    await app.suspend(run)
    await app.close()
    app = await open_app(entry=BATCH, rubric="Another rubric.")
    run = (
        await app.start(JOB, ROWS, economy=True) if how == "rerun" else await app.resume(run) or run
    )
    await until(lambda: len(sent(vendor)) == 2)
    vendor.batches.hold_after = 99
    assert (labels(await app.wait(run)), vendor.batches.all[0].status) == (ROWS, "cancelled")


async def test_rows_that_grow_longer_still_share_one_batch(open_app, vendor):
    rows = [10**n for n in range(12)]
    app = await open_app(entry=BATCH, max_tokens=150_000)
    assert (labels(await app.run(JOB, rows, economy=True)), sent(vendor)) == (rows, [12])


async def test_a_tight_budget_sends_several_batches_in_turn_and_says_so(open_app, vendor):
    app, vendor.batches.hold_after = await open_app(entry=BATCH, max_tokens=60_000), 1
    run = await app.start(JOB, ROWS, economy=True)
    [first] = (await waiting(app, run, vendor, 1))["batches"]
    assert first["held_back"] == 12 - first["requests"]
    vendor.batches.hold_after = 99
    status = await app.wait(run)
    assert (labels(status), sum(sent(vendor)), vendor.count) == (ROWS, 12, 0)
    assert len(sent(vendor)) > 1


async def test_batches_are_halved_to_fit_the_providers_queue(open_app, vendor):
    vendor.batches.queue_limit = 4
    status = await (await open_app(entry=BATCH)).run(JOB, ROWS, economy=True)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12, 6, 3, 3, 3, 3], 0)
    assert nothing_is_left(vendor)


async def test_a_server_without_batches_suspends_the_run_at_no_cost(open_app, vendor):
    async def absent(step):
        return web.Response(status=404)

    vendor.batches.after = absent
    status = await (await open_app(entry=BATCH)).run(JOB, ROWS, economy=True)
    assert (status["runtime_status"], status["error"]["code"], vendor.count) == (
        "Suspended",
        "provider_batch_refused",
        0,
    )
    assert "--no-economy" in status["remedy"]


async def test_a_batch_that_is_overdue_is_cancelled(open_app, vendor, monkeypatch):
    app, vendor.batches.hold_after = await open_app(entry=BATCH), 5
    await waiting(app, run := await app.start(JOB, ROWS, economy=True), vendor, 5)
    monkeypatch.setattr("fanfold.limits.BATCH_SECONDS", 0)
    assert (labels(await app.wait(run)), sent(vendor), vendor.count) == (ROWS, [12], 7)


@on_each_api
async def test_a_create_whose_reply_is_lost_is_not_sent_again(open_app, vendor, provider):
    async def lose(step):
        return web.Response(status=502) if step in CREATES else None

    vendor.batches.after = lose
    status = await (await open_app(provider, entry=BATCH)).run(JOB, ROWS, economy=True)
    assert (labels(status), sent(vendor), nothing_is_left(vendor)) == (ROWS, [12], True)


async def test_another_programs_batch_of_the_same_size_is_left_alone(open_app, vendor):
    async def swap(step):
        if step in CREATES and len(vendor.batches.all) == 1:
            [batch] = vendor.batches.all
            await until(lambda: batch.ended)
            batch.bodies = {f"theirs-{n}": {} for n in ROWS}
            return web.Response(status=502)
        return None

    vendor.batches.after = swap
    status = await (await open_app("anthropic")).run(JOB, ROWS, economy=True)
    assert (labels(status), [each.deleted for each in vendor.batches.all]) == (ROWS, [False, True])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "step"),
    [
        ("azure_openai", "POST /files"),
        ("azure_openai", "POST /batches"),
        ("azure_openai", "GET /files/ID/content"),
        ("azure_openai", "DELETE /files/ID"),
        ("anthropic", "POST /messages/batches"),
        ("anthropic", "DELETE /messages/batches/ID"),
    ],
)
async def test_a_kill_sends_no_batch_twice(write, vendor, provider, step):
    root, env = write(provider, entry=BATCH)
    (root / "plan.json").write_text(json.dumps(JOB))
    (root / "rows.json").write_text(json.dumps(ROWS))
    command = ["run", "plan.json", "--input", "rows.json", "--economy", "--key", "k"]
    process = start_python("-m", "fanfold", *command, cwd=root, env=os.environ | env)

    async def kill(reached):
        if reached == step and process.poll() is None:
            process.kill()
            process.wait()

    vendor.batches.after = kill
    assert await asyncio.to_thread(process.wait) < 0
    async with App(root, env=env) as app:
        status = await app.run(JOB, ROWS, key="k", economy=True)
    assert (labels(status), sent(vendor), vendor.count) == (ROWS, [12], 0)
    assert (agrees_with_the_bill(status, vendor), nothing_is_left(vendor)) == (True, True)
