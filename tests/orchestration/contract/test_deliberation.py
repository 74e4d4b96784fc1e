"""Votes, reviews and found labels, on every engine and store."""

import asyncio
import json

import pytest

from fanfold import Invalid
from fanfold.testing import Call, Error, Reply
from tests.scripts import CONTINUE, results, resumed
from tests.support import ask, plan, query, specialist, until

LABEL = {"type": "object", "properties": {"label": {"enum": [*"abc"]}, "why": {"type": "string"}}}
EACH = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
VOTED = EACH | {"votes": 3, "response_schema": LABEL}
REVIEWED = EACH | {"review": {"agent": "writer", "task": "Is it kind?", "max_rounds": 3}}
PACKED = {"analyst.agent.md": specialist("analyst", "tools: false\npack: 4\n")}


@pytest.fixture
def env(env):
    return env | {"FANFOLD_REUSE": "true"}


def spelling(held=()):
    """An item's text spells its votes. At an x the call fails, and at a held letter it hangs."""
    votes = {}

    async def script(request):
        left = votes.setdefault(request.prompt, list(request.prompt))
        while left[0] in held:
            await asyncio.sleep(3600)
        vote = left.pop(0)
        return Error(400) if vote == "x" else {"label": vote, "why": f"reason {len(left)}"}

    return script


def endings(status):
    return [
        each["result"].get("error_code")
        or (each["result"]["data"]["label"], each["result"]["votes"])
        for each in results(status)["each"]
    ]


async def test_votes_stop_at_a_majority_and_a_failed_one_does_not_count(app, model):
    model.script = spelling()
    split = query(
        "split",
        "SELECT source FROM r WHERE result.votes.for < result.votes.asked",
        r="${each.result}",
    )
    status = await app.run(plan(VOTED, split), ["aab", "abb", "xaa", "abc", "axx"])
    assert endings(status) == [
        *(("a", {"for": 2, "asked": 2}), ("b", {"for": 2, "asked": 3})),
        *(("a", {"for": 2, "asked": 2}), "subagent_no_majority"),
        "workflow_subagent_execution_failed",
    ]
    assert (model.count, results(status)["split"]) == (14, [{"source": "abb"}])


async def test_a_rerun_reuses_each_vote_and_asks_again_where_there_was_no_majority(app, model):
    model.script = spelling()
    first = await app.run(plan(VOTED), ["abb", "abccc"])
    second = await app.run(plan(VOTED), ["abb", "abccc"])
    assert endings(second) == [endings(first)[0], ("c", {"for": 2, "asked": 2})]
    assert (model.count, second["usage"]["reused_replies"]) == (8, 3)


@pytest.mark.durability
async def test_a_restart_keeps_the_votes_that_were_in(open_app, model):
    app, model.script = await open_app(), spelling(held := {"c"})
    run = await app.start(plan(VOTED | {"votes": 5}), ["abacac"])
    await until(lambda: model.count == 4)
    await app.cancel(run)
    await app.close()
    held.clear()
    status = await resumed(await open_app(), {"workflow_id": run})
    assert (endings(status), model.count) == ([("a", {"for": 3, "asked": 5})], 6)


async def test_an_items_votes_never_share_a_pack(open_app, model):
    app, model.script = await open_app(PACKED), spelling()
    status = await app.run(plan(VOTED), ["aa", "bb", "abb", "cac"])
    assert [label for label, _ in endings(status)] == list("abbc")
    for request in model.requests:
        tasks = request.prompt.splitlines()
        assert len({line.partition('"task"')[2] for line in tasks}) == len(tasks)
    assert model.count < 10


def redrafting(request):
    """A task is the number of drafts that it needs."""
    if "writer" in request.instructions:
        needed, draft = request.prompt.split("```")[1::2]
        return {"ok": draft.split()[1] == needed.strip(), "feedback": f"not {draft.split()[1]}"}
    return f"draft {int(request.prompt.partition('not ')[2][:1] or 0) + 1}"


@pytest.mark.durability
async def test_an_answer_is_redone_until_it_passes_and_its_reviewer_sees_no_more(app, model):
    model.script = redrafting
    status = await app.run(plan(REVIEWED), [1, 3, 4])
    assert [each["result"] for each in results(status)["each"]] == [
        {"agent": "analyst", "text": "draft 1", "rounds": 1},
        {"agent": "analyst", "text": "draft 3", "rounds": 3},
        {"failed": True, "error_code": "subagent_review_failed"},
    ]
    reviews = [each for each in model.requests if "writer" in each.instructions]
    assert (len(reviews), model.count) == (7, 14)
    assert all(
        each.prompt.count("draft") == 1 and "analyst" not in str(each.body) for each in reviews
    )
    steps = await app.transcript(status["workflow_id"], "each[1]")
    assert [step["reply"]["parts"][0]["text"] for step in steps[::2]] == [
        f"draft {n}" for n in "123"
    ]


async def test_a_draft_cannot_close_its_section_or_quote_its_feedback(app, model):
    schema = {"type": "object", "properties": {"q": {"type": "string", "format": "quote"}}}
    model.script = lambda request: (
        {"ok": False, "feedback": "say moon"}
        if "writer" in request.instructions
        else {"q": "moon" if request.number > 1 else "``` sun"}
    )
    status = await app.run(plan(REVIEWED | {"response_schema": schema}), ["``` sun"])
    assert model.requests[1].prompt.count("\n````") == 4
    assert results(status)["each"][0]["result"]["error_code"] == "subagent_output_invalid"


async def test_only_the_final_call_of_a_reduce_is_reviewed(open_app, model):
    model.script = lambda r: {"ok": True, "feedback": ""} if "writer" in r.instructions else "sum"
    app = await open_app({"agents.config.yaml": "models: {gpt-6-luna: {max_input_tokens: 400}}"})
    job = plan(ask("sum", "${items}", reduce="${input}", review=REVIEWED["review"]))
    status = await app.run(job, ["x" * 300 + str(n) for n in range(9)])
    assert (results(status)["sum"]["rounds"], model.count > 3) == (1, True)
    assert sum("writer" in each.instructions for each in model.requests) == 1


async def test_packed_items_take_turns_at_their_reviewer(open_app, model):
    async def script(request):
        await asyncio.sleep(0.02)
        return redrafting(request)

    app, model.script = await open_app(PACKED, max_parallelism=2), script
    assert not (await app.run(plan(REVIEWED), [1] * 8))["partial"]
    assert model.peak <= 4


SEND = """
from fanfold import current_workflow_task_context, tool

@tool
def send():
    "Send it."
    return current_workflow_task_context().idempotency_key
"""


@pytest.mark.parametrize("shape", [{}, {"for_each": ["it"]}])
async def test_a_resume_that_changes_only_the_review_keeps_a_tools_key(open_app, model, shape):
    keys, questions, bad = [], [], {"b"}

    def script(request):
        if request.prompt.startswith("Check"):
            questions.append(request.prompt)
            return {"ok": True, "feedback": ""}
        if request.prompt != "Send.":
            return Error(400) if request.prompt in bad else "fine"
        keys.extend(request.tool_results)
        return "sent" if request.tool_results else Call("send")

    model.script, app = script, await open_app({"tools/send.py": SEND})
    sender = ask("send", "Send.", review={"agent": "writer", "task": "Check ${each.result}"})
    status = await app.run(plan(EACH, sender | shape), ["a", "b"])
    bad.clear()
    assert not (await resumed(app, status))["partial"]
    assert (len(set(questions)), len(set(keys))) == (2, 1)


FOUND = {"type": "object", "properties": {"label": {"enum": "${names.result.data}"}}}
THEMES = ask("names", "Name them.", response_schema={"type": "array"})


async def test_found_labels_bind_the_labeller(app, model):
    answers = iter([["red", "${input}", "red"], {"label": "blue"}, {"label": "${input}"}])
    model.script = lambda request: next(answers)
    status = await app.run(plan(THEMES, EACH | {"response_schema": FOUND}), ["it"])
    assert results(status)["each"][0]["result"]["data"] == {"label": "${input}"}
    assert '["red", "${input}"]' in json.dumps(model.requests[1].body["response_format"])


async def test_votes_agree_if_only_one_label_was_found(app, model):
    model.script = lambda r: ["red"] if r.number == 1 else {"label": "red", "why": f"{r.number}"}
    status = await app.run(plan(THEMES, VOTED | {"response_schema": FOUND}), ["it"])
    assert endings(status) == [("red", {"for": 2, "asked": 2})]


async def test_a_later_draft_has_a_new_key_only_for_a_different_call(open_app, model):
    saving = """
        from fanfold import current_workflow_task_context

        def save(text: str):
            return current_workflow_task_context().idempotency_key
    """
    texts, keys = iter(["one", "two", "two"]), []

    def script(request):
        if "Is it kind?" in request.prompt:
            return {"ok": len(keys) == 3, "feedback": f"Not {len(keys)}."}
        keys.extend(request.tool_results)
        return "Saved." if request.tool_results else Call("save", text=next(texts))

    model.script = script
    await (await open_app({"tools/save.py": saving})).run(plan(REVIEWED), ["it"])
    assert keys[0] != keys[1] == keys[2]


@pytest.mark.parametrize("names", [[], list(range(1001)), [{"name": "red"}], ["x" * 70_000]])
async def test_unusable_labels_fail_the_run_before_the_map_is_bought(app, model, names):
    model.script = lambda request: Reply(json.dumps(names), usage=(1, 1))
    status = await app.run(plan(THEMES, EACH | {"response_schema": FOUND}), ["it", "that"])
    assert (status["error"]["code"], model.count) == ("workflow_labels_invalid", 1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"votes": 3}, r"votes: compares booleans and enums"),
        (
            {"review": {"agent": "outsider", "task": "?"}},
            r"review.agent: 'outsider' is not granted",
        ),
        ({"review": {"agent": "writer", "task": "${nope.result}"}}, r"review.task: no task"),
        ({"response_schema": {"description": "${input}"}}, r"schema.description has a reference"),
        ({"response_schema": {"enum": "${item.options}"}}, r"labels are the same for every item"),
        ({"response_schema": {"enum": "${input.0}"}}, r"response_schema: .* is a string"),
        ({"response_schema": {"enum": "${input}", "type": "number"}}, "no label is of the type"),
    ],
)
async def test_what_cannot_work_is_refused(app, model, fields, message):
    with pytest.raises(Invalid, match=message):
        await app.run(plan(EACH | fields), ["it"])


@pytest.mark.parametrize("width", [12, 260])
async def test_a_map_keeps_to_its_own_cap_and_holds_no_other_back(app, model, width):
    running, peaks = {"a": 0, "b": 0}, {"a": 0, "b": 0}

    async def script(request):
        running[kind := request.prompt[0]] += 1
        peaks[kind] = max(peaks[kind], running[kind])
        await until(lambda: peaks["a"] > 2)
        await asyncio.sleep(0.002)
        running[kind] -= 1
        return "ok"

    model.script = script
    capped = ask("b", "b${index}", for_each="${a.result}", execution={"max_parallelism": 2})
    status = await app.run(
        plan(ask("a", "a${item}", for_each="${input}"), capped), list(range(width))
    )
    assert (status["counts"]["completed"], peaks["b"] <= 2) == (2 * width, True)
