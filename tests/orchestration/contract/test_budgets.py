"""Tokens, slots and money."""

import asyncio
from random import Random

import pytest

from fanfold import Invalid
from fanfold.testing import Call, Error, Reply
from tests.scripts import holding, prompts, reached, resumed
from tests.support import ask, call, plan, specialist, until

EACH = ask("each", "${item}", for_each="${input}")
CAPPED = {
    "analyst.agent.md": specialist("analyst", "agent_configuration: {max_output_tokens: 900}\n")
}
LOOK = {
    "tools/look.py": """
        from fanfold import tool

        @tool
        def look() -> str:
            "Look."
            return "x"
    """
}


def spent(status):
    return status["usage"]["total_tokens"]


async def test_max_tokens_suspends_until_the_operator_raises_it(open_app, model):
    app = await open_app(max_tokens=6500)
    model.script = lambda request: Reply("ok", usage=(100, 900))
    status = await app.run(plan(EACH), list(range(20)))
    assert status["runtime_status"] == "Suspended"
    assert status["error"]["code"] == "workflow_token_limit_exceeded"
    assert (spent(status), model.count) == (6000, 6)
    assert (await resumed(app, status))["runtime_status"] == "Suspended"
    assert model.count == 6
    assert spent(await resumed(app, status, max_tokens=50_000)) == 20_000


@pytest.mark.parametrize("long", [8_000, 20_000])
@pytest.mark.parametrize(("limit", "field"), [("max_tokens", "total_tokens"), ("max_cost", "cost")])
async def test_long_replies_after_short_ones_pass_no_budget_and_fail_no_item(
    open_app, model, long, limit, field
):
    async def script(request):
        await asyncio.sleep(0.01)
        return Reply("ok", usage=(30, 10 if int(request.prompt) < 20 else long))

    model.script, budget = script, {"max_tokens": 50_000, "max_cost": 0.02}[limit]
    app = await open_app(**{limit: budget})
    status = await app.run(plan(EACH), list(range(30)))
    assert (status["runtime_status"], status["counts"]["failed"]) == ("Suspended", 0)
    assert budget / 2 < status["usage"][field] <= budget
    assert (await resumed(app, status, **{limit: 100 * budget}))["counts"]["completed"] == 30


async def test_only_a_tight_budget_caps_a_reply_and_one_that_it_cuts_is_asked_again(
    open_app, model
):
    model.script = lambda request: Reply("ok", usage=(30, 40_000))
    for max_tokens in (20_000_000, 200_000):
        app = await open_app(max_tokens=max_tokens)
        assert (await app.run(plan(ask("a", "a"))))["runtime_status"] == "Completed"
        await app.close()
    caps = [request.body.get("max_tokens") for request in model.requests]
    assert caps == [None, 16_000, 32_000, 64_000]


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [
        ("max_tokens is too large: 16000. This model supports at most 4096 completion tokens.", 4),
        ("This model's maximum context length is 8192 tokens. You requested 16030.", 6),
    ],
)
async def test_a_server_that_refuses_the_budgets_cap_fails_no_item(
    open_app, model, refusal, requests
):
    model.script = lambda request: Error(400, refusal) if "max_tokens" in request.body else "ok"
    app = await open_app(max_tokens=100_000, max_parallelism=1)
    status = await app.run(plan(EACH), [1, 2, 3])
    assert (status["counts"]["completed"], model.count) == (3, requests)


async def test_a_cap_among_the_options_is_set_aside_whole(open_app, model):
    keys = "agent_configuration: {options: {max_tokens: 30000}}\n"
    app = await open_app({"analyst.agent.md": specialist("analyst", keys)}, max_tokens=50_000)
    model.script = lambda request: Reply("ok", usage=(30, 10 if request.prompt == "0" else 30_000))
    status = await app.run(plan(EACH), list(range(4)))
    assert (status["runtime_status"], 30_000 < spent(status) <= 50_000) == ("Suspended", True)


async def test_each_round_of_a_tool_loop_is_checked(open_app, model):
    app = await open_app(LOOK, max_tokens=10_000)
    model.script = lambda request: Reply(calls=[Call("look")], usage=(1000, 0))
    status = await app.run(plan(EACH), list(range(32)))
    assert (status["runtime_status"], spent(status)) == ("Suspended", 10_000)


@pytest.mark.parametrize("files", [LOOK, LOOK | CAPPED], ids=["no cap", "cap"])
async def test_turns_that_have_begun_finish_before_others_start(open_app, model, files):
    def script(request):
        calls = [Call("look")] if len(request.tool_results) < 4 else []
        return Reply("ok", calls=calls, usage=(200, 800))

    app, model.script = await open_app(files, max_tokens=100_000), script
    status = await app.run(plan(EACH), list(range(32)))
    assert (status["runtime_status"], spent(status) <= 100_000) == ("Suspended", True)
    assert status["counts"]["completed"] >= 18


async def test_a_small_step_does_not_set_the_guess_for_the_map_after_it(open_app, model):
    app = await open_app(max_tokens=100_000)
    model.script = lambda request: Reply("ok", usage=(0, 10 if request.prompt == "a" else 12_000))
    status = await app.run(plan(ask("a", "a"), EACH | {"depends_on": ["a"]}), list(range(32)))
    assert (status["runtime_status"], spent(status)) == ("Suspended", 96_010)


async def test_usage_is_stored_before_a_repair_is_asked_for(app, model):
    held = {"the repair"}

    async def script(request):
        if len(request.body["messages"]) > 2:
            await until(lambda: not held)
        return Reply("no" if held else "1", usage=(90, 10))

    async def stored():
        return spent(await app.status(run)) == 100

    model.script = script
    run = await app.start(plan(ask("a", "a", response_schema={"type": "integer"})))
    await until(stored)
    held.clear()
    assert spent(await app.wait(run)) == 200


async def test_a_spent_budget_stops_nothing_that_needs_no_model(open_app, model):
    app = await open_app(max_tokens=1000)
    model.script = lambda request: Reply("ok", usage=(300, 700))
    gate = {"id": "gate", "type": "approval", "prompt": "${one.result.text}"}
    run = await app.start(
        plan(ask("one", "hello"), gate, call("out", "publish", depends_on=["gate"]))
    )
    (question,) = await until(lambda: app.pending(run))
    await app.close()
    app = await open_app(max_tokens=1000)
    await app.respond(run, question.request_id, {"approved": True})
    status = await app.wait(run)
    assert (status["runtime_status"], spent(status)) == ("Completed", 1000)


@pytest.mark.parametrize("seed", range(3))
async def test_no_restart_or_resume_passes_the_budget(open_app, model, engine, seed):
    random, files = Random(seed), LOOK | (CAPPED if seed % 2 else {})

    async def script(request):
        await asyncio.sleep(random.random() / 100)
        calls = [Call("look")] if len(request.tool_results) < int(request.prompt) % 3 else []
        return Reply("ok", calls=calls, usage=(100, random.randint(1, 900)))

    model.script, budget = script, random.randint(2_000, 9_000)
    app = await open_app(files, max_tokens=budget)
    run = await app.start(plan(EACH), list(range(20)))
    while True:
        if engine.startswith("embedded"):
            await asyncio.sleep(random.random() / 20)
            await app.close()
            app = await open_app(files, max_tokens=budget)
        status = await app.wait(run)
        assert spent(status) <= budget
        if status["runtime_status"] != "Suspended":
            break
        assert spent(status) > budget - 2_000
        await app.resume(run, max_tokens=(budget := budget + random.randint(4_000, 12_000)))
    assert status["counts"]["completed"] == 20


async def test_nodes_that_wait_for_one_model_leave_the_slots_of_another(open_app, model):
    app = await open_app(
        {"writer.agent.md": specialist("writer", "model: other\n")}, max_parallelism=2
    )
    model.script = holding(held := {"slow"})
    slow, fast = ask("slow", "slow", for_each="${input}"), EACH | {"agent": "writer"}
    run = await app.start(plan(slow, fast), list(range(6)))
    await until(lambda: reached(app, run, completed=6))
    await until(lambda: model.count >= 6 + 2)
    assert prompts(model).count("slow") == 2
    held.clear()
    assert (await app.wait(run))["counts"]["completed"] == 12


async def test_the_process_bounds_the_requests_of_all_its_runs(open_app, model, monkeypatch):
    async def script(request):
        await until(lambda: model.peak >= 3)
        await asyncio.sleep(0.05)
        return "ok"

    monkeypatch.setattr("fanfold.limits.OPEN_REQUESTS", 3)
    app, model.script = await open_app(), script
    await asyncio.gather(*(app.run(plan(EACH), list(range(4))) for _ in range(3)))
    assert (model.peak, model.count) == (3, 12)


async def test_a_status_sums_every_kind_of_usage(open_app, model):
    def script(request):
        calls = [Call("missing"), Call("look")]
        return "ok" if request.tool_results else Reply(calls=calls)

    app, model.script = await open_app(LOOK), script
    status = await app.run(plan(EACH), list(range(3)))
    assert (status["counts"]["completed"], status["usage"]["tool_mistakes"]) == (3, 3)


# Money.

DOLLAR_A_REPLY = {
    "agents.config.yaml": "model: m\nmodels: {m: {input_price: 0, output_price: 1000}}"
}
UNPRICED = {"writer.agent.md": specialist("writer", "model: homemade\n")}
BOTH = plan(EACH, ask("more", "${item}", "writer", for_each="${input}"))


async def test_max_cost_suspends_until_the_operator_raises_it(open_app, model):
    app = await open_app(DOLLAR_A_REPLY, max_cost=5.5)
    model.script = lambda request: Reply("ok", usage=(10, 1000))
    status = await app.run(plan(EACH), list(range(20)))
    assert (status["runtime_status"], status["max_cost"]) == ("Suspended", 5.5)
    assert status["error"]["code"] == "workflow_cost_limit_exceeded"
    assert (status["usage"]["cost"], model.count) == (pytest.approx(5), 5)
    assert ((await resumed(app, status))["runtime_status"], model.count) == ("Suspended", 5)
    assert (await resumed(app, status, max_cost=50))["usage"]["cost"] == pytest.approx(20)


@pytest.mark.parametrize(("max_tokens", "code"), [(10**6, "cost"), (9_000, "token")])
async def test_with_a_cap_tool_loops_pass_neither_budget(open_app, model, max_tokens, code):
    def script(request):
        calls = [Call("look")] if len(request.tool_results) < int(request.prompt) % 3 else []
        return Reply("ok", calls=calls, usage=(100, 700))

    app = await open_app(DOLLAR_A_REPLY | CAPPED | LOOK, max_cost=10, max_tokens=max_tokens)
    model.script = script
    status = await app.run(plan(EACH), list(range(20)))
    assert status["error"]["code"] == f"workflow_{code}_limit_exceeded"
    assert 6 < status["usage"]["cost"] <= 10
    assert spent(status) <= max_tokens


async def test_a_free_model_needs_no_money(open_app):
    free = {"agents.config.yaml": "model: m\nmodels: {m: {input_price: 0, output_price: 0}}"}
    status = await (await open_app(free, max_cost=0.01)).run(plan(EACH), list(range(5)))
    assert (status["runtime_status"], status["usage"]["cost"]) == ("Completed", 0)


async def test_a_total_that_lacks_a_price_is_unknown_and_names_the_model(open_app):
    app = await open_app(UNPRICED)
    status = await app.run(BOTH, [1, 2])
    each, more = (task["usage"] for task in status["tasks"])
    assert (each["cost"] > 0, more["cost"]) == (True, None)
    for usage in (status["usage"], (await app.runs())[0]["usage"]):
        assert (usage["cost"], usage["unpriced_models"]) == (None, ["homemade"])


async def test_max_cost_is_refused_where_a_price_is_unknown(open_app, model):
    app = await open_app(UNPRICED, max_cost=1, max_tokens=1)
    with pytest.raises(Invalid, match="price of 'homemade' is unknown"):
        await app.start(BOTH, [1, 2])
    assert (model.count, await app.runs()) == (0, [])
    await app.close()

    app = await open_app(UNPRICED, max_tokens=1200)
    model.script = lambda request: Reply("ok", usage=(100, 700))
    status = await app.run(plan(BOTH["tasks"][1]), [1, 2])
    with pytest.raises(Invalid, match="price of 'homemade' is unknown"):
        await resumed(app, status, max_cost=1)
    await app.close()

    config = {"agents.config.yaml": "models: {homemade: {input_price: 1, output_price: 1}}"}
    app = await open_app(UNPRICED | config)
    with pytest.raises(Invalid, match="has spent on homemade is unknown"):
        await resumed(app, status, max_cost=1)
    usage = (await resumed(app, status))["usage"]
    assert (usage["bought_replies"], usage["cost"]) == (2, None)


async def test_a_run_under_max_cost_is_suspended_when_an_edit_takes_a_price_away(open_app, model):
    app = await open_app(max_cost=1)
    gate = {"id": "gate", "type": "approval", "prompt": "On?"}
    run = await app.start(plan(gate, ask("one", "x", "writer", depends_on=["gate"])))
    (question,) = await until(lambda: app.pending(run))
    await app.close()
    app = await open_app(UNPRICED, max_cost=1)
    await app.respond(run, question.request_id, {"approved": True})
    status = await app.wait(run)
    assert (status["runtime_status"], model.count) == ("Suspended", 0)
    assert status["error"]["code"] == "workflow_price_unknown"


async def test_batches_shrink_to_a_small_known_window_and_do_not_grow_to_a_huge_one(
    open_app, model
):
    async def chunks(name):
        app = await open_app({"agents.config.yaml": f"model: {name}"})
        status = await app.run(plan(ask("all", "${items}", reduce="${input}")), ["x" * 5000] * 20)
        await app.close()
        return status["tasks"][0]["levels"][0]["calls"]

    model.script = lambda request: "ok"
    assert [await chunks(name) for name in ("gpt-4", "gpt-6-luna", "unlisted")] == [5, 2, 2]


@pytest.mark.parametrize(
    "more",
    [
        EACH | {"id": "more"},
        ask("groups", "${items}", reduce="${each.result}", group_by="${item.source}"),
    ],
)
async def test_too_many_nodes_that_the_input_shows_are_refused_before_any_call(
    open_app, model, more
):
    app = await open_app(max_nodes=10)
    with pytest.raises(Invalid, match=r"tasks\[1\]: 6 items would make 12 nodes"):
        await app.start(plan(EACH, more), list(range(6)))
    assert (model.count, await app.runs()) == (0, [])
