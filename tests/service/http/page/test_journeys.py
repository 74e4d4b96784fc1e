"""Whole jobs on the page, from a message or a link to a run's end."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from fanfold.testing import Error, Reply
from tests.service.http.conftest import ADMIN_KEY, Gate, coordinating
from tests.service.http.page.steps import becomes, open_run, say
from tests.support import ask, call, plan, until


@pytest.mark.slow
async def test_a_chat_starts_a_run_and_hears_of_its_end_across_a_restart(page, spawn, model):
    gate = Gate()
    slow = gate.holding("at last")
    model.script = coordinating(
        plan(ask("greet", "${item.name}", for_each="${input}")),
        lambda request: slow(request) if request.prompt == "slow" else "quick",
    )
    server, (_, link) = await spawn()
    await page.goto(link)
    file = {"name": "people.csv", "mimeType": "text/csv", "buffer": b"name\nfast\nslow\n"}
    await page.set_input_files("input[type=file]", file)
    assert "key" not in page.url
    await say(page, "Greet them")
    await expect(page.get_by_role("log")).to_contain_text("I started it.")
    await expect(page.locator("[data-task=greet]")).to_contain_text("1/2")

    server.kill()
    await expect(page.get_by_role("status")).to_contain_text("Reconnecting…")
    gate.open = True
    await spawn(urlsplit(link).port)
    await becomes(page, "completed")
    await expect(page.get_by_role("log").locator("strong")).to_have_text("ended")
    await expect(page.locator(".notification")).to_have_count(1)
    await expect(page.get_by_role("status")).to_be_empty()
    assert [request.prompt for request in model.requests].count("fast") == 1


@pytest.mark.slow
async def test_the_operator_of_an_app_without_chat_inspects_a_failure_and_resumes(
    page, serve, model
):
    site = await serve(keys="")
    model.script = lambda r: Error(400, "provider detail") if r.prompt == "at 1" else "fine"
    each = ask("look", "at ${item}", for_each=[0, 1, 2], execution={"continue_on_error": True})
    await site.run(plan(each))
    await page.goto(site.origin)
    await page.get_by_label("Key").fill(ADMIN_KEY)
    await page.keyboard.press("Enter")
    await page.get_by_label("Runs", exact=True).get_by_role("link").click()
    await becomes(page, "partial")

    grid = page.get_by_label("Items of look")
    await expect(grid).to_be_visible()
    await grid.press("ArrowRight")
    await grid.press("Enter")
    node = page.get_by_label("Node", exact=True)
    for shown in ("look[1]", "workflow_subagent_execution_failed", "at 1", "provider detail"):
        await expect(node).to_contain_text(shown)

    model.script = lambda _: "fixed"
    await page.get_by_role("button", name="Retry failed").click()
    await becomes(page, "completed")
    await expect(node.locator(".prose")).to_have_text("fixed")
    await expect(node.locator("ol.rows li")).to_have_count(2)
    assert model.count == 4


async def test_requests_are_answered_in_forms_and_the_timeline_shows_the_waits(page, serve, model):
    config = "model: m\nmodels: {m: {requests_per_minute: 90}}"
    site = await serve({"agents.config.yaml": config}, max_parallelism=1)
    properties = {"size": {"enum": ["S", "L"]}, "copies": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["size"]}
    run = await site.start(
        plan(
            ask("draft", "${item}", for_each=["a", "b", "c"]),
            {"id": "rest", "type": "wait", "duration": "PT0.2S", "depends_on": ["draft"]},
            {"id": "ok", "type": "approval", "prompt": "Go?", "depends_on": ["rest"]},
            {"id": "order", "type": "approval", "prompt": "Which?", "response_schema": schema},
            call("print", "echo", {"value": "${order.result.size}"}),
        )
    )
    await open_run(page, site, run)
    await page.get_by_label("comment").fill("looks right")
    await page.keyboard.press("Enter")
    await page.get_by_label("size").select_option("L")
    await page.get_by_label("copies").fill("3")
    for name in ("order", "ok"):
        await (
            page.get_by_label(f"Request from {name}").get_by_role("button", name="Approve").click()
        )
    await becomes(page, "completed")
    results = (await site.app.status(run))["output"]["results"]
    assert results["ok"] == {"approved": True, "comment": "looks right"}
    assert results["order"] == {"approved": True, "size": "L", "copies": 3}

    await page.get_by_role("link", name="timeline").click()
    waits = {
        "draft": ["the rate limit"],
        "rest": ["dependencies", "a timer"],
        "ok": ["a person"],
    }
    for task, causes in waits.items():
        for cause in causes:
            await expect(page.locator(f".track[data-task={task}]")).to_contain_text(cause)


@pytest.mark.slow
async def test_a_run_is_canceled_and_resumed_with_a_larger_budget(page, serve, model):
    site, gate = await serve(max_tokens=450), Gate()
    model.script = gate.holding(Reply("long", usage=(50, 100)))
    await open_run(page, site, await site.start(plan(ask("a", "x"), ask("b", "${a.result}"))))
    await page.get_by_role("button", name="Cancel").click()
    await becomes(page, "canceled")
    gate.open = True
    await page.get_by_role("button", name="Resume").click()
    await becomes(page, "suspended")
    await page.get_by_label("New token budget").fill("1000")
    await page.get_by_role("button", name="Resume").click()
    await becomes(page, "completed")
    await expect(page.locator(".figures")).to_contain_text("Tokens300")


MARKUP = "<img src=/seen onerror=document.title='ran'><script>document.title='ran'</script>"
HOSTILE = f"""{MARKUP}

[link](javascript:document.title='ran') ![picture](http://127.0.0.1:PORT/seen) **bold**

| `<b>` | snake_case_name |
|---|---|
| 1 | *two* |

1. one
   - nested
2. two

```
{MARKUP}
```
{"*" * 5000}deep{"*" * 5000} [there](//127.0.0.1:PORT/seen)

{">" * 5000} {"[*`" * 5000}"""


async def test_markdown_is_drawn_and_hostile_text_stays_text(page, site, model):
    hostile = HOSTILE.replace("PORT", str(urlsplit(site.url).port))
    model.script = lambda _: hostile
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    asking = {"id": "ok", "type": "approval", "prompt": "${a.result.text}"}
    run = await site.run(plan(ask("a", "${input}"), asking), hostile)
    await open_run(page, site, f"{run}&node=a")
    await say(page, MARKUP)
    for place in (".message.user", ".message.assistant", ".approval", ".inspector"):
        await expect(page.locator(place)).to_contain_text(MARKUP)

    reply = page.locator(".message.assistant:not([aria-busy])")
    await expect(reply.locator("th")).to_have_text(["<b>", "snake_case_name"])
    await expect(reply.locator("td em")).to_have_text("two")
    await expect(reply.locator("ol > li > ul")).to_have_text("nested")
    await expect(reply.locator("pre")).to_have_text(MARKUP)
    await expect(reply.get_by_role("link")).to_have_text(["picture"])
    assert await page.locator("main img, main script").count() == 0
    assert await page.title() == "Fanfold"
    assert not [url for url in requested if "seen" in url]


@pytest.mark.slow
async def test_any_of_ten_thousand_items_is_reached_without_an_element_each(page, serve):
    site = await serve(max_parallelism=1)
    run = await site.start(plan(call("all", "hang", for_each="${input}")), list(range(10_000)))

    async def begun():
        return (await site.app.status(run))["counts"]["running"]

    await until(begun)
    await open_run(page, site, run)
    grid = page.get_by_label("Items of all")
    await expect(grid).to_be_visible()
    await grid.press("End")
    await grid.press("Enter")
    await expect(page.get_by_label("Node", exact=True).locator("h2")).to_have_text("all[9999]")
    await grid.click(position={"x": 1, "y": 1})
    await expect(page.get_by_label("Node", exact=True).locator("header")).to_contain_text(
        "all[0]running"
    )
    assert await page.locator("*").count() < 500


DECISION = {
    "type": "object",
    "properties": {"decision": {"enum": ["send", "do_not_send"]}},
    "required": ["decision"],
}
IF_SENT = {"when": {"ref": "${ok.result.decision}", "operator": "equals", "value": "send"}}


def guarded(schema, args=None, **more):
    approval = {"id": "ok", "type": "approval", "prompt": "Go?", "response_schema": schema}
    return plan(approval, call("out", "echo", args, depends_on=["ok"], **more))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reading", "other_button"),
    [({"args": {"value": "${ok.result.decision}"}}, "Approve"), (IF_SENT, "Answer")],
)
async def test_an_approval_with_its_own_schema_is_refused_without_filling_it_in(
    page, site, reading, other_button
):
    run = await site.start(guarded(DECISION, **reading))
    await open_run(page, site, run)
    await expect(page.locator(".approval button")).to_have_text(["Refuse", other_button])
    await page.get_by_role("button", name="Refuse").click()
    assert (await site.app.wait(run, 30))["error"]["code"] == "workflow_approval_refused"
    await expect(page.get_by_text("Resume to ask again.").first).to_be_visible()


async def test_a_choice_that_the_plan_decides_by_is_sent_without_a_yes(page, site):
    run = await site.start(guarded(DECISION, **IF_SENT))
    await open_run(page, site, run)
    await page.get_by_label("decision").select_option("do_not_send")
    await page.get_by_role("button", name="Answer", exact=True).click()
    status = await site.app.wait(run, 30)
    assert status["output"]["results"]["ok"] == {"decision": "do_not_send"}
    assert status["tasks"][1]["state"] == "skipped"


async def test_fields_that_a_schema_does_not_list_are_typed_as_json_beside_approve(page, site):
    run = await site.start(guarded({"type": "object"}))
    await open_run(page, site, run)
    await page.get_by_placeholder("JSON").fill('{"to": "ann"}')
    await page.get_by_role("button", name="Approve").click()
    status = await site.app.wait(run, 30)
    assert status["output"]["results"]["ok"] == {"approved": True, "to": "ann"}


@pytest.mark.slow
async def test_data_that_looks_like_a_specialists_answer_is_shown_whole(page, site):
    value = {"agent": "Ann", "text": "hello", "data": 1}
    each = call("each", "echo", {"value": "${item}"}, for_each=[value])
    run = await site.run(plan(each, call("one", "echo", {"value": "${input}"})), value)
    for place, count in (("node=each[0]", 2), ("tab=results&task=one", 1), ("tab=input", 1)):
        await open_run(page, site, f"{run}&{place}")
        whole = page.locator("pre").get_by_text(json.dumps(value, indent=2), exact=True)
        await expect(whole).to_have_count(count)
