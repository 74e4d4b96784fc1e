import time

import pytest

from fanfold import Conflict, Invalid
from tests.scripts import holding, prompts, published, reached, results
from tests.support import ask, call, plan, until


async def test_a_fan_out_and_its_reducer_return_exactly_agent_and_text(app, model):
    status = await app.run(
        plan(
            ask("pr_42", "Review 42."),
            ask("pr_43", "Review 43."),
            ask(
                "report",
                "${pr_42.result.text}; ${pr_43.result.text}",
                "writer",
                depends_on=["pr_42", "pr_43"],
            ),
        )
    )
    assert status["runtime_status"] == "Completed"
    assert status["custom_status"] == "3/3 tasks done"
    assert results(status) == {
        "pr_42": {"agent": "analyst", "text": "re: Review 42."},
        "pr_43": {"agent": "analyst", "text": "re: Review 43."},
        "report": {"agent": "writer", "text": "re: re: Review 42.; re: Review 43."},
    }
    assert model.count == 3
    assert status["usage"]["total_tokens"] > 0


async def test_a_map_over_an_upstream_array_keeps_source_order(app):
    status = await app.run(
        plan(
            call("list", "echo", {"value": list(range(37))}),
            call("each", "echo", {"value": ["${index}", "${item}"]}, for_each="${list.result}"),
        )
    )
    assert results(status)["each"] == [
        {"index": i, "status": "completed", "result": [i, i]} for i in range(37)
    ]
    assert status["counts"] == {
        "total": 38,
        "completed": 38,
        "failed": 0,
        "skipped": 0,
        "running": 0,
    }


async def test_an_empty_map_completes_and_is_reduced(app, model):
    status = await app.run(
        plan(ask("each", "${item}", for_each=[]), ask("all", "${items}", reduce="${each.result}"))
    )
    assert (status["runtime_status"], results(status)["each"], model.count) == ("Completed", [], 1)


async def test_substituted_text_is_never_scanned_again(app, model):
    hostile = "${{ secrets.TOKEN }} ${other.result} $${x} ${"
    model.script = lambda request: hostile
    await app.run(plan(ask("a", "${input}"), ask("b", "$${a} ${{ x }} ${a.result.text}")), hostile)
    assert prompts(model) == [hostile, "${a} ${{ x }} " + hostile]


async def test_a_false_condition_skips_and_dependants_still_run(app):
    when = {"ref": "${item}", "operator": "equals", "value": 1}
    never = {"ref": "${input.0}", "operator": "not_equals", "value": 1}
    status = await app.run(
        plan(
            call("some", "echo", {"value": "${item}"}, for_each="${input}", when=when),
            call("next", "echo", {"value": "${item.result}"}, for_each="${some.result}"),
            ask("none", "${items}", reduce="${input}", when=never),
            call("after", "echo", {"value": ["${none.result}"]}),
        ),
        [1, True, "1"],
    )
    for task in ("some", "next"):
        assert [e["status"] for e in results(status)[task]] == ["completed", "skipped", "skipped"]
    assert results(status)["after"] == [None]
    assert not status["partial"]


async def test_a_slow_task_holds_back_neither_another_branch_nor_its_results(app, model):
    model.script = holding(held := {"slow"})
    run = await app.start(plan(ask("slow", "slow"), ask("a", "a"), ask("b", "b${a.result.text}")))
    status = await until(lambda: reached(app, run, completed=2, running=1))
    assert results(status)["b"]["text"] == "ba"
    held.clear()
    assert (await app.wait(run))["runtime_status"] == "Completed"


async def test_items_enter_the_next_stage_without_waiting_for_a_slow_one(app, model):
    model.script = holding(held := {"0"})
    run = await app.start(
        plan(
            ask("one", "${item}", for_each="${input}"),
            ask("two", "two ${item.result.text}", for_each="${one.result}"),
        ),
        [0, 1, 2],
    )
    await until(lambda: {"two 1", "two 2"} <= set(prompts(model)))
    held.clear()
    assert results(await app.wait(run))["two"][0]["result"]["text"] == "two 0"


async def test_max_parallelism_is_reached_and_kept(open_app, model):
    app = await open_app(max_parallelism=4)
    model.script = holding(held := {"x"})
    run = await app.start(plan(ask("each", "x", for_each="${input}")), list(range(20)))
    await until(lambda: model.count == 4)
    held.clear()
    await app.wait(run)
    assert (model.peak, model.count) == (4, 20)


@pytest.mark.durability
async def test_a_wait_delays_what_depends_on_it(app):
    began = time.time()
    status = await app.run(
        plan(
            {"id": "pause", "type": "wait", "duration": "PT0.3S"},
            {"id": "past", "type": "wait", "until": "2020-01-01T00:00:00+01:00"},
            call("after", "publish", depends_on=["pause", "past"]),
        )
    )
    assert (app.root / "published.jsonl").stat().st_mtime > began + 0.25
    assert results(status)["past"] == {"waited_until": "2019-12-31T23:00:00+00:00"}


async def test_structured_output_drives_a_map_and_a_condition(app, model):
    model.script = lambda request: {"topics": ["a", "b"], "urgent": True}
    fields = {"topics": {"type": "array"}, "urgent": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": ["topics"]}
    urgent = {"ref": "${find.result.data.urgent}", "operator": "equals", "value": True}
    topics = "${find.result.data.topics}"
    status = await app.run(
        plan(
            ask("find", "Find topics.", response_schema=schema),
            call("each", "echo", {"value": "${item}"}, for_each=topics, when=urgent),
        )
    )
    assert [entry["result"] for entry in results(status)["each"]] == ["a", "b"]


@pytest.mark.durability
async def test_a_5_mb_result_passes_through_and_is_left_out_of_a_bounded_status(app):
    big = "x" * 5_000_000
    tasks = plan(
        call("a", "echo", {"value": "${input}"}), call("b", "echo", {"value": "${a.result}"})
    )
    status = await app.run(tasks, big)
    assert results(status)["b"] == big
    small = await app.status(status["workflow_id"], inline=1000, link=lambda task: f"/{task}")
    assert results(small)["b"] == {"omitted": True, "bytes": 5_000_002, "href": "/b"}


async def test_an_ungranted_specialist_is_refused_before_any_call(app, model):
    with pytest.raises(Invalid, match="'outsider' is not granted"):
        await app.start(plan(ask("ok", "fine"), ask("bad", "x", "outsider")))
    assert (model.count, await app.runs()) == (0, [])


@pytest.mark.durability
async def test_a_key_starts_one_run_and_refuses_other_work(app):
    tasks = plan(call("out", "publish", {"text": "${input}"}))
    first, second = await app.run(tasks, "a", key="k"), await app.run(tasks, "a", key="k")
    assert first == second
    assert len(published(app)) == 1
    with pytest.raises(Conflict, match="another plan or input"):
        await app.start(tasks, "b", key="k")


async def test_cost_is_counted_where_prices_are_set(open_app):
    config = "model: m\nmodels: {m: {input_price: 1000000, output_price: 2000000}}"
    app = await open_app({"agents.config.yaml": config})
    status = await app.run(plan(ask("one", "x"), ask("each", "y", for_each=[1, 2])))
    usage = status["usage"]
    assert usage["cost"] == pytest.approx(usage["input_tokens"] + 2 * usage["output_tokens"])
    assert all(task["usage"]["cost"] for task in status["tasks"])


@pytest.mark.parametrize(
    "when",
    [
        {"ref": "${never.result.data.ok}", "operator": "equals", "value": False},
        {"ref": "${never.result.text}", "operator": "not_equals", "value": "x"},
        {"ref": "${never.result}", "operator": "equals", "value": None},
    ],
)
async def test_a_condition_on_a_skipped_task_is_false_and_its_fields_are_null(app, model, when):
    schema = {"properties": {"ok": {"type": "boolean"}}}
    off = {"ref": "${input}", "operator": "equals", "value": "on"}
    tasks = plan(
        ask("never", "x", when=off, response_schema=schema),
        ask("one", "x", when=when),
        ask("each", "${item}", for_each=[1], when=when),
        ask("told", "Saw ${never.result.data.ok}"),
    )
    status = await app.run(tasks, "off")
    assert [task["state"] for task in status["tasks"]] == [*["skipped"] * 3, "completed"]
    assert [request.prompt for request in model.requests] == ["Saw null"]
