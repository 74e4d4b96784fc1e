"""What a map's items share is written to the provider's cache once, and nothing else is."""

import pytest

from fanfold import Coordinator
from fanfold.testing import Call, Error
from tests.costs.jobs import JOB, MAP, RUBRIC, agrees_with_the_bill, label, labels, on_each_api
from tests.support import ask, plan

ROWS = list(range(40))
LOOK = "from fanfold import tool\n@tool(read_only=True)\ndef look() -> str:\n    return {!r}"


def writes(vendor):
    return [each.written for each in vendor.bill.requests if each.written]


@on_each_api
async def test_one_request_writes_the_rubric_and_all_others_read_it(open_app, vendor, provider):
    status = await (await open_app(provider)).run(JOB, ROWS)
    [written] = writes(vendor)
    assert [each.cached for each in vendor.bill.requests] == [0] + [written] * 39
    assert (labels(status), agrees_with_the_bill(status, vendor)) == (ROWS, True)
    assert written > len(RUBRIC) // 4


@on_each_api
async def test_a_tasks_leading_words_are_cached_too(open_app, vendor, provider):
    app = await open_app(provider, rubric="Label.")
    job = plan(MAP | {"for_each": "${input.rows}", "task": "${input.rubric} Row <${item}>"})
    status = await app.run(job, {"rubric": RUBRIC, "rows": ROWS})
    assert (len(writes(vendor)), labels(status)) == (1, ROWS)
    assert max(each.input - each.cached - each.written for each in vendor.bill.requests) < 5
    assert vendor.requests[0].prompt == f"{RUBRIC} Row <0>"


@on_each_api
@pytest.mark.parametrize(
    ("job", "rubric"),
    [
        (plan(ask("one", "Row <1>")), RUBRIC),
        (plan(MAP | {"for_each": [1]}), RUBRIC),
        (plan(MAP | {"task": "<${item}> " + RUBRIC}), "Label."),
    ],
    ids=["a single task", "a single item", "long items that share little"],
)
async def test_nothing_is_written_that_will_not_be_read(open_app, vendor, provider, job, rubric):
    await (await open_app(provider, rubric=rubric)).run(job, ROWS[:3])
    assert (bool(vendor.count), writes(vendor)) == (True, [])


async def test_tasks_that_ask_one_specialist_share_its_instructions(open_app, vendor):
    await (await open_app()).run(plan(*(ask(f"t{n}", f"<{n}>") for n in range(4))))
    assert [bool(each.cached) for each in vendor.bill.requests] == [False, True, True, True]


async def test_if_the_writer_fails_the_next_item_writes(open_app, vendor):
    vendor.script = lambda request: Error(400) if "<0>" in request.prompt else label(request)
    status = await (await open_app()).run(JOB, ROWS)
    assert (labels(status), len(writes(vendor))) == ([None, *ROWS[1:]], 1)


@on_each_api
async def test_a_tool_loop_reads_its_earlier_rounds(open_app, vendor, provider):
    vendor.script = lambda r: Call("look") if len(r.tool_results) < 3 else label(r)
    files = {"tools/look.py": LOOK.format("found " * 1000)}
    app = await open_app(provider, keys="tools: {allow: [look]}", files=files)
    status = await app.run(plan(ask("one", "<7>")))
    requests = vendor.bill.requests
    assert [each.cached for each in requests] == [0, *(each.input for each in requests[:-1])]
    assert agrees_with_the_bill(status, vendor)


async def test_a_last_round_stops_writing_its_tools_result(open_app, vendor):
    vendor.script = lambda request: label(request) if request.tool_results else Call("look")
    files = {"tools/look.py": LOOK.format("found " * 1000)}
    app = await open_app(keys="tools: {allow: [look]}", files=files, max_parallelism=1)
    await app.run(JOB, ROWS[:12])
    assert all(each.written < 10 and each.cached for each in vendor.bill.requests[-10:])


@on_each_api
async def test_a_chat_reads_its_instructions_again(open_app, vendor, provider):
    vendor.script = lambda request: "Hello."
    chat = Coordinator(await open_app(provider))
    for session in ("a", "a", "b"):
        await chat.chat("main", session, "Hi")
    first, *later = vendor.bill.requests
    assert all(each.cached > 0.99 * first.input for each in later)


async def test_a_server_that_refuses_marks_is_asked_without(open_app, vendor):
    refusal = 400, {"error": {"message": "Unknown parameter: 'prompt_cache_options'."}}
    vendor.refuse = lambda body: "prompt_cache_options" in body and refusal
    status = await (await open_app("openai")).run(JOB, ROWS)
    assert (labels(status), vendor.count <= 2 * len(ROWS)) == (ROWS, True)


async def test_a_deployment_with_another_name_is_marked_once_it_has_billed_a_write(
    open_app, vendor
):
    app = await open_app(entry={"model": "gpt-6-luna-of-our-team"}, max_parallelism=1)
    await app.run(JOB, ROWS[:5])
    assert all(each.cached and not each.written for each in vendor.bill.requests[2:])


@pytest.mark.parametrize("keys", ["", "pack: 25"])
@pytest.mark.parametrize("economy", [None, "flex", "batch"])
async def test_a_trial_projects_the_whole_bill(open_app, vendor, keys, economy):
    app, rows = await open_app(keys=keys, entry={"economy": economy}), list(range(100, 400))
    trial = await app.run(JOB, rows, sample=10, economy=bool(economy))
    vendor.bill.cache.clear()
    await app.close()
    app = await open_app(keys=keys, entry={"economy": economy})
    usage = (await app.run(JOB, rows, fresh=True, economy=bool(economy)))["usage"]
    projected = trial["trial"]["projection"]
    assert projected["calls"] == pytest.approx(usage["bought_replies"], abs=1)
    assert projected["cost"] == pytest.approx(usage["cost"], rel=0.1)
