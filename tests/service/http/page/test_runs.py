"""The page's list of runs and its view of one run, in a real browser."""

import csv
import re
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from fanfold import App, Specialist
from fanfold.inputs import FailedRow, InputRows, Omissions
from fanfold.service.http.server import serving
from fanfold.testing import Error, Reply
from tests.hub import DurableApp
from tests.scripts import published
from tests.service.helpers import DELIVER, QUEUE, planner
from tests.service.http.conftest import ADMIN_KEY, CHAT, KEYS, Gate, Site, coordinating
from tests.service.http.page.steps import becomes, button, copied, open_run, say
from tests.support import ask, call, plan, specialist, until, write_app

TOLERANT = {"continue_on_error": True}
TICKETS = [{"id": number, "text": f"ticket {number}"} for number in range(120)]
PRICED = {"agents.config.yaml": "model: m\nmodels: {m: {input_price: 10000, output_price: 10000}}"}
TRIAGE = plan(ask("triage", "${item.text}", for_each="${input}", execution=TOLERANT))


def approval(id, prompt="Go?", **more):
    return {"id": id, "type": "approval", "prompt": prompt, **more}


def tab(page, name):
    return page.get_by_label("Views").get_by_role("link", name=name)


async def click_twice(control, pause):
    """The second click comes `pause` seconds later, to whatever is in that place by then."""
    await control.hover()
    await expect(control).to_be_enabled()
    # The page times the pause, so that on a slow machine it still ends before the buttons' rest.
    await control.evaluate(
        """async (control, pause) => {
            const {x, y, width, height} = control.getBoundingClientRect();
            const click = (detail) => document.elementFromPoint(x + width / 2, y + height / 2)
                .dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail}));
            click(1);
            await new Promise((resolve) => setTimeout(resolve, pause * 1000));
            // After a longer pause, the browser does not count the two as a double click.
            click(pause < 0.4 ? 2 : 1);
        }""",
        pause,
    )


async def test_a_second_click_does_not_approve_the_next_request(real_time_page, site):
    page, run = real_time_page, await site.run(plan(*map(approval, "abc")))
    await open_run(page, site, run)
    await expect(button(page, "Approve")).to_have_count(3)
    for pause, left in ((0.15, ["b", "c"]), (0.45, ["c"])):
        await click_twice(button(page, "Approve").first, pause)
        await expect(button(page, "Approve").first).to_be_enabled()
        assert [each.node_id for each in await site.app.pending(run)] == left


async def test_a_double_click_cancels_or_resumes_and_does_not_undo_itself(
    real_time_page, site, model
):
    page, model.script = real_time_page, Gate().holding("never")
    run = await site.start(plan(ask("a", "x")))
    await open_run(page, site, run)
    for label, following, epoch in (("Cancel", "Resume", 1), ("Resume", "Cancel", 2)):
        await click_twice(button(page, label), 0.25)
        await expect(button(page, following)).to_be_enabled()
        assert (await site.app.find(run)).epoch == epoch


async def test_a_button_that_appears_under_the_pointer_takes_no_click_at_once(page, site, model):
    model.script = Gate().holding("never")
    run = await site.start(plan(ask("a", "x")))
    await open_run(page, site, run)
    await expect(button(page, "Cancel")).to_be_enabled()
    await page.evaluate("""new MutationObserver(() => document.querySelector(".actions .primary")
        ?.click()).observe(document.querySelector(".actions"), {childList: true})""")
    await site.app.cancel(run)
    await expect(button(page, "Resume")).to_be_enabled()
    assert (await site.app.find(run)).status == "Canceled"


async def test_a_maps_table_pages_searches_filters_copies_and_downloads(page, site, model):
    def script(request):
        if request.prompt == "ticket 77":
            return Error(400)
        return "=URGENT <b>" if request.prompt == "ticket 101" else "calm"

    model.script = script
    await open_run(page, site, await site.run(TRIAGE, TICKETS))
    await expect(page.get_by_label("Node").locator(".badge").first).to_have_text("partial")
    await tab(page, "results").click()
    table = page.locator(".results .table")
    rows = table.locator("tbody tr")
    await expect(table.locator("thead th")).to_have_text(["#", "id", "text", "answer", "status"])
    await expect(rows.first.locator("td")).to_have_text(["0", "ticket 0", "calm", "completed"])
    for shown in ("51 to 100 of 120", "101 to 120 of 120"):
        await button(table, "Next").click()
        await expect(table).to_contain_text(shown)
    await expect(button(table, "Next")).to_be_disabled()

    await table.get_by_label("Search").fill("urgent")
    await expect(rows).to_have_text([re.compile("ticket 101=URGENT <b>")])
    text = await copied(page, button(table, "Copy"))
    assert text.splitlines()[1] == "101\tticket 101\t'=URGENT <b>\tcompleted\t"

    await table.get_by_label("Search").fill("")
    await table.get_by_label("State").select_option("failed")
    await expect(rows).to_have_text([re.compile("ticket 77.*HTTP 400")])
    await table.get_by_text("Download").click()
    async with page.expect_download() as saving:
        await button(table, "CSV").click()
    with (await (await saving.value).path()).open(encoding="utf-8-sig", newline="") as file:
        assert len(list(csv.DictReader(file))) == 1
    await rows.get_by_role("link").click()
    await expect(page.get_by_label("Node").locator("h2")).to_have_text("triage[77]")


async def test_a_search_of_the_input_needs_each_of_its_words(page, site):
    await open_run(page, site, await site.run(plan(call("a", "echo")), TICKETS) + "&tab=input")
    await page.get_by_label("Search the rows").fill("TICKET 19")
    await expect(page.locator(".table tbody th")).to_have_text(["19", "119"])
    await expect(page.locator(".pager")).to_contain_text("1 to 2 of 2")


async def test_an_array_of_objects_is_a_table_and_a_long_answer_opens_wide(page, site, model):
    model.script = lambda _: "A **long** answer"
    tasks = plan(ask("prose", "x"), call("rows", "echo", {"value": "${input}"}))
    await open_run(page, site, await site.run(tasks, TICKETS))
    node = page.get_by_label("Node")
    await expect(node.locator("thead th")).to_have_text(["#", "id", "text"])
    await button(node, "Open wide").click()
    await expect(page.get_by_role("dialog").locator("tbody tr")).to_have_count(50)
    await page.keyboard.press("Escape")

    await page.locator("[data-task=prose] button").click()
    await expect(node.locator("strong").first).to_have_text("long")
    assert await copied(page, button(node, "Copy")) == "A **long** answer"
    await button(node, "Open wide").click()
    await expect(page.get_by_role("dialog").locator(".prose")).to_have_text("A long answer")


async def test_all_failures_are_grouped_by_cause_with_their_items_and_remedies(page, site, model):
    def script(request):
        number = int(request.prompt.split()[1])
        if number < 102 and number % 3 == 0:
            return Reply("cut", finish="length")
        return Reply(refusal="no") if number > 116 else "fine"

    model.script = script
    await open_run(page, site, await site.run(TRIAGE, TICKETS))
    await page.locator(".figures").get_by_role("link", name="37").click()
    groups = page.locator(".failures section")
    headings = ["34 of 120 in triage: cut off", "3 of 120 in triage: refused"]
    await expect(groups.locator("h3")).to_have_text(headings)
    await expect(groups.locator("tbody tr")).to_have_count(37)
    for shown in ("subagent_output_truncated", "raise max_output_tokens", "ticket 99"):
        await expect(groups.first).to_contain_text(shown)


async def test_runs_are_told_apart_searched_filtered_and_counted(page, site):
    await site.run(TRIAGE, TICKETS[:2])
    await site.run(plan(call("broken", "fail")))
    for title in ("Publish the notes", "Pay the invoice"):
        await site.app.start(plan(approval("ok")), title=title)
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}")
    titles = page.locator(".runs strong")
    await expect(titles).to_have_text(["Pay the invoice", "Publish the notes", "broken", "triage"])
    await expect(page.locator(".runs a").last).to_contain_text("2 items: 0 · ticket 0")

    await page.get_by_role("switch", name="2 need an answer").click()
    await expect(titles).to_have_count(2)
    await page.get_by_label("Search the runs").fill("NOTES")
    await expect(titles).to_have_text(["Publish the notes"])
    await page.get_by_label("Search the runs").fill("")
    await page.get_by_label("State of the runs").select_option("failed")
    await titles.filter(has_text="broken").click()
    await expect(titles).to_have_count(1)
    await expect(page.locator(".about")).to_contain_text(re.compile(r"20\d\d"))


async def test_a_run_that_a_chat_starts_is_called_after_the_message(page, site, model):
    model.script = coordinating(plan(ask("a", "x")))
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}")
    await say(page, "Sum up this week")
    await expect(page.locator(".title h1")).to_have_text("Sum up this week")


async def test_a_run_that_a_chat_starts_leaves_a_half_written_answer_alone(page, site, model):
    model.script = coordinating(plan(ask("a", "x")))
    await open_run(page, site, await site.run(plan(approval("ok"))))
    await page.get_by_label("comment").fill("Only if")
    await say(page, "Sum up this week")
    await expect(page.get_by_role("log")).to_contain_text("I started it.")
    await expect(page.get_by_label("comment")).to_have_value("Only if")


async def test_a_trial_says_what_it_left_out_and_what_the_whole_run_would_take(page, serve, model):
    site = await serve(PRICED, max_cost=100)
    model.script = lambda _: Reply("fine", usage=(50, 100))
    await site.run(plan(call("other", "echo")))
    tasks = plan(*TRIAGE["tasks"], approval("ok", depends_on=["triage"]))
    await open_run(page, site, await site.app.start(tasks, TICKETS, sample=3))
    await becomes(page, "trial")
    for said in ("3 items of each map", "stops before ok", "120 calls", "$180.00", "its budget"):
        await expect(page.locator(".summary")).to_contain_text(said)
    await page.get_by_label("State of the runs").select_option("trial")
    await expect(page.locator(".runs strong")).to_have_text(["Trial: triage → ok"])


async def test_a_narrow_card_shows_a_running_maps_whole_forecast(page, serve, model):
    site, hold = await serve(PRICED), Gate().holding("never")
    reply = Reply("fine", usage=(50, 100))
    model.script = lambda request: reply if request.number <= 60 else hold(request)
    await page.set_viewport_size({"width": 390, "height": 720})
    await open_run(page, site, await site.start(plan(*TRIAGE["tasks"], call("b", "echo")), TICKETS))
    card = page.locator("[data-task=triage]")
    for shown in (
        card.get_by_text("$180.00 in all"),
        card.get_by_text("left"),
        card.locator("svg"),
    ):
        await expect(shown).to_be_in_viewport(ratio=1)
    assert await card.evaluate("card => card.scrollWidth <= card.clientWidth")


async def test_a_run_that_only_its_program_can_continue_offers_no_resume(page, site, model):
    hold, clerk = Gate().holding("never"), Specialist("clerk", instructions="File it.")
    model.script = lambda request: hold(request) if request.prompt == "slow" else "fine"
    async with App(site.app.root, specialists=[clerk], env=model.env) as program:
        await anext(aiter(program.map(clerk, ["quick", "slow"])))
    (run,) = await site.app.runs()
    await open_run(page, site, run["workflow_id"])
    await expect(page.locator(".summary")).to_contain_text("run that program again")
    await expect(page.locator(".summary")).not_to_contain_text("resume", ignore_case=True)
    await expect(page.locator(".actions button")).to_have_text(["Terminate"])


async def test_a_table_shows_long_numbers_whole_and_hostile_text_as_text(page, site):
    row = {"id": 1234567890123456789, "<b>": "<img src=x onerror=alert(1)>", "constructor": 0}
    run = await site.run(plan(call("a", "echo")), [row, {"id": 2}])
    await open_run(page, site, f"{run}&tab=input")
    await expect(page.locator(".table td")).to_have_text([*map(str, row.values()), "2", "", ""])


async def test_a_message_that_was_set_aside_says_why_and_what_became_of_it(
    page, serve, model, monkeypatch
):
    monkeypatch.setattr("fanfold.limits.TRIGGER_TRIES", 1)
    site, answering = await serve(keys=QUEUE), Gate()
    model.script = answering.holding("I would rather not.")
    queue = site.app.store.queues.open("unheard")
    for body in (b'"wanted"', b'"unwanted"'):
        await queue.send(body)
        [message] = await queue.receive(1)
        await queue.set_aside(message, "trigger_started_no_run", "It started no run.")
    await site.app.store.runs.database.execute("UPDATE queued SET queue = 'jobs'")
    await page.goto(f"{site.url}/console/#key={ADMIN_KEY}")
    await button(page, "2 set aside").click()
    cards = page.get_by_role("dialog").get_by_role("article")
    await expect(cards.first).to_contain_text("It started no run.Tell it to start one")
    page.once("dialog", lambda question: question.accept())
    await button(cards.filter(has_text="unwanted"), "Discard").click()
    await expect(cards).to_have_count(1)
    await button(cards, "Resend").click()
    fates = cards.get_by_role("status")
    await expect(fates).to_contain_text("has begun try 1")
    answering.open = True
    await expect(fates).to_contain_text("It failed again, and is set aside: The agent ended")

    model.script = planner(DELIVER)
    await button(cards, "Resend").click()
    await expect(fates.first).to_contain_text("It started the run")
    await expect(button(page, "1 set aside")).to_be_hidden()
    await fates.get_by_role("link", name="Open it").click()
    await becomes(page, "completed")
    assert "wanted" in str(published(site.app))
    assert len(await site.app.runs()) == 1


async def test_a_request_shows_all_its_text_and_its_deadline_and_a_refusal_is_no_crash(page, site):
    properties = {"approved": {"type": "boolean"}, "why": {"type": "string"}, "more": {}}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    text = "A line to read.\n" * 80
    await open_run(page, site, await site.run(plan(approval("ok", text, response_schema=schema))))
    await expect(page.locator(".approval")).to_contain_text(re.compile(r"Answer by .*20\d\d"))
    assert await page.locator(".prompt").evaluate("p => p.scrollHeight === p.clientHeight")
    await page.get_by_label("more").fill("{half")
    await button(page, "Refuse").click()
    await becomes(page, "refused")
    await expect(page.locator(".run [data-state=failed]:visible, .run .bad")).to_have_count(0)
    await button(page, "Resume").click()
    await becomes(page, "waiting")


@pytest.mark.parametrize(
    ("budget", "label", "too_low", "spent"),
    [
        ({"max_tokens": 450}, "New token budget", "120", "150 tokens"),
        ({"max_cost": 4.5}, "New budget in dollars", "1.2", "$1.50"),
    ],
)
async def test_the_box_for_the_budget_that_ran_out_refuses_less_than_was_spent(
    page, serve, model, budget, label, too_low, spent
):
    site = await serve(PRICED, **budget)
    model.script = lambda _: Reply("long", usage=(50, 100))
    run = await site.run(plan(ask("a", "x"), ask("b", "${a.result}")))
    await open_run(page, site, run)
    await expect(page.locator(".budget")).to_contain_text(label)
    box = page.get_by_label(label)
    await box.fill(too_low)
    await button(page, "Resume").click()
    assert spent in await box.evaluate("box => box.validationMessage")
    assert (await site.app.find(run)).epoch == 1
    await box.fill("1000")
    await button(page, "Resume").click()
    await becomes(page, "completed")


async def test_a_run_says_what_it_reused_and_saved_and_which_price_is_unknown(page, serve, model):
    unpriced = {"writer.agent.md": specialist("writer", "model: home-made\n")}
    site = await serve(PRICED | unpriced, env=KEYS | {"FANFOLD_REUSE": "true"})
    model.script = lambda _: Reply("fine", usage=(50, 100))
    await site.run(TRIAGE, TICKETS[:2])
    await open_run(page, site, await site.run(TRIAGE, TICKETS[:3]))
    figures = page.locator(".figures")
    await expect(figures).to_contain_text("Cost$1.50Reused2 of 3 repliesSaved300 tokens, $3.00")
    await open_run(page, site, await site.run(plan(ask("a", "x", "writer"))))
    await expect(figures).to_contain_text("Costunknown no price for home-made")


async def test_groups_queries_and_splits_are_shown_as_tables(page, site):
    tasks = plan(
        {"id": "parts", "type": "split", "from": "${input}"},
        {
            "id": "n",
            "type": "query",
            "from": {"p": "${parts.result}"},
            "sql": "SELECT count(*) AS n FROM p",
        },
        ask("each", "On ${group}: ${items}", reduce="${parts.result}", group_by="${item.id}"),
    )
    await open_run(page, site, await site.run(tasks, TICKETS[:2]))
    await expect(page.locator("[data-task=each]")).to_contain_text("2/2 groups")
    node = page.get_by_label("Node")
    await expect(node.locator("td[data-column=group]")).to_have_text(["0", "1"])
    await node.get_by_role("link", name="each.1[1]").click()
    await expect(node.locator(".result .prose")).to_contain_text("re: On 1")
    await page.locator("[data-task=n] button").click()
    await expect(node.locator("td")).to_have_text(["2"])
    await expect(node).to_contain_text("SELECT count(*)")
    await page.locator("[data-task=parts] button").click()
    await expect(node.locator("td[data-column=parts]")).to_have_text(["1", "1"])


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (1200, 650), (390, 720)])
async def test_a_runs_result_is_in_sight_and_nothing_is_too_wide(page, site, width, height):
    await page.set_viewport_size({"width": width, "height": height})
    tasks = plan(*TRIAGE["tasks"], ask("a", "${items}", reduce="${triage.result}"))
    tasks["tasks"] += [ask("b", "x", depends_on=["a"]), ask("c", "the end", depends_on=["b"])]
    await open_run(page, site, await site.run(tasks, TICKETS[:30]))
    if width < 600:  # On a phone, a node comes into sight when it is picked.
        await page.locator("[data-task=c] button").click()
    await expect(page.get_by_label("Node").locator(".prose")).to_be_in_viewport(ratio=1)
    if width < 600:
        await button(page, "Close the details").click()
    for name in ("results", "timeline", "input"):
        await tab(page, name).click()
        await expect(page.locator(".view :is(tbody tr, .track)").first).to_be_in_viewport()
        assert await page.locator(".run > .body").evaluate("e => e.scrollWidth <= e.clientWidth")


async def test_the_console_operates_a_run_on_the_durable_engine(page, tmp_path, model, hub):
    model.script = lambda request: Error(400) if request.prompt == "ticket 1" else "fine"
    async with AsyncExitStack() as stack:
        app = DurableApp(write_app(tmp_path, keys=CHAT), env=model.env | hub.env | KEYS)
        server, _ = await stack.enter_async_context(serving(await stack.enter_async_context(app)))
        await until(lambda: server.started)
        site = Site(app, server, stack)
        tasks = plan(*TRIAGE["tasks"], approval("ok", depends_on=["triage"]))
        await open_run(page, site, await site.start(tasks, TICKETS[:3]))
        await button(page, "Approve").click()
        await becomes(page, "partial")
        await tab(page, "failures").click()
        await expect(page.locator(".failures tbody")).to_contain_text("ticket 1")

        model.script = lambda _: "fixed"
        await button(page, "Retry failed").click()
        await button(page, "Approve").click()
        await becomes(page, "completed")
        await tab(page, "results").click()
        await expect(page.locator(".results td.answer")).to_have_text(["fine", "fixed", "fine"])
        await tab(page, "timeline").click()
        await expect(page.locator(".track[data-task=triage]")).to_contain_text("3 nodes")


async def test_a_file_that_no_map_took_is_among_the_failures(page, serve):
    site, failed = await serve(), FailedRow(1, {"path": "b"}, "file_unreadable", "b: is locked")
    tasks = plan(ask("all", "${items}", reduce="${input}"))
    status = await site.app.run(tasks, InputRows([{"path": "a"}], Omissions([failed])))
    await open_run(page, site, status["workflow_id"])
    await becomes(page, "partial")
    await tab(page, "failures").click()
    await expect(page.locator(".failures")).to_contain_text("1 in the input: could not be read")
    await expect(page.locator(".failures")).to_contain_text("b: is locked")
