"""Running an unfinished job again repeats no effect under a new key, and keeps no old answer."""

import asyncio
from collections import defaultdict
from contextlib import suppress

import pytest

from fanfold import Invalid
from fanfold.testing import Call, Reply
from tests.scripts import holding, published, results, resumed
from tests.support import ask, call, plan, specialist, until

DRAFT = ask("draft", "Write to ${item.name}", for_each="${input}")
SEND = call(
    "send",
    "publish",
    {"to": "${item.source.name}", "text": "${item.result.text}"},
    for_each="${draft.result}",
)
JOB = plan(DRAFT, SEND)
PEOPLE = [{"name": name, "town": "Oslo"} for name in "abcd"]


@pytest.fixture(autouse=True)
def no_two_answers_alike(model):
    model.script = lambda request: Reply(f"letter {request.number}", usage=(100, 900))


@pytest.fixture
async def stopped(open_app, model):
    """A job whose budget ran out after some letters were sent, in a program that has ended."""

    async def stopped(tasks=JOB, people=PEOPLE):
        app, answer = await open_app(max_tokens=2500), model.script

        async def script(request):
            # The second reply uses the budget up, and a suspended run would send no letter.
            if request.number == 2:
                await until(lambda: published(app))
            return answer(request)

        model.script = script
        status = await app.run(tasks, people)
        assert (status["runtime_status"], bool(published(app))) == ("Suspended", True)
        await app.close()
        return status

    return stopped


def keys(app):
    """How many different keys each person has been written to under."""
    found = defaultdict(set)
    for each in published(app):
        found[each["to"]].add(each["key"])
    assert len(set().union(*found.values())) == sum(map(len, found.values()))
    return {name: len(each) for name, each in sorted(found.items())}


@pytest.mark.durability
async def test_a_rerun_keeps_the_keys_and_the_replies_until_the_job_is_finished(
    stopped, open_app, model
):
    await stopped()
    app = await open_app()
    assert (await app.run(JOB, PEOPLE))["runtime_status"] == "Completed"
    assert (keys(app), model.count) == (dict.fromkeys("abcd", 1), 4)
    await app.run(JOB, PEOPLE)
    assert (keys(app), model.count) == (dict.fromkeys("abcd", 2), 8)


@pytest.mark.parametrize(
    ("files", "tasks"),
    [
        ({"analyst.agent.md": specialist("analyst") + "Be brief."}, JOB),
        ({}, plan(DRAFT | {"task": "Write kindly to ${item.name} in ${item.town}"}, SEND)),
    ],
)
async def test_an_edit_changes_the_answers_and_no_key(stopped, open_app, files, tasks):
    old = {
        entry["result"]["text"] for entry in results(await stopped())["draft"] if entry["result"]
    }
    app = await open_app(files)
    new = {entry["result"]["text"] for entry in results(await app.run(tasks, PEOPLE))["draft"]}
    assert (keys(app), old & new) == (dict.fromkeys("abcd", 1), set())


async def test_rows_may_move_and_change_in_what_the_plan_does_not_read(stopped, open_app):
    await stopped()
    app = await open_app()
    moved = [{"name": "new"}, *(each | {"seen": "today"} for each in reversed(PEOPLE))]
    await app.run(JOB, [*moved, {"name": "a"}])
    assert keys(app) == {"a": 2, "b": 1, "c": 1, "d": 1, "new": 1}
    await app.run(JOB, PEOPLE)
    assert keys(app) == {"a": 3, "b": 2, "c": 2, "d": 2, "new": 1}


async def test_a_maps_key_names_a_row_whose_other_fields_were_edited(stopped, open_app):
    tasks = plan(DRAFT | {"task": "${item}", "key": "${item.name}"}, SEND)
    await stopped(tasks)
    app = await open_app()
    await app.run(tasks, [each | {"note": "edited"} for each in PEOPLE])
    assert keys(app) == dict.fromkeys("abcd", 1)
    with pytest.raises(Invalid, match=r"tasks\[1\].key: belongs on a chain's first map"):
        await app.run(plan(DRAFT, SEND | {"key": "${item.index}"}), PEOPLE)


async def test_a_value_that_all_items_share_makes_another_effect(stopped, open_app):
    tasks = plan(DRAFT | {"for_each": "${input.to}", "task": "${item.name} ${input.month}"}, SEND)
    await stopped(tasks, {"to": PEOPLE, "month": "May"})
    app = await open_app()
    before = keys(app)
    await app.run(tasks, {"to": PEOPLE, "month": "June"})
    assert keys(app) == {name: 1 + (name in before) for name in "abcd"}


async def test_a_rerun_that_is_stopped_too_hands_the_keys_on(stopped, open_app):
    await stopped()
    for budget in (100, 20_000):
        app = await open_app(max_tokens=budget)
        await app.run(JOB, PEOPLE)
        await app.close()
    assert keys(app) == dict.fromkeys("abcd", 1)


@pytest.mark.parametrize("ending", ["resumed", "terminated"])
async def test_a_job_that_was_ended_otherwise_begins_anew(stopped, open_app, ending):
    status, app = await stopped(), await open_app()
    await (resumed(app, status) if ending == "resumed" else app.terminate(status["workflow_id"]))
    before = keys(app)
    await app.run(JOB, PEOPLE)
    assert keys(app) == {name: 1 + (name in before) for name in "abcd"}


async def test_a_stage_that_had_completed_keeps_its_keys_if_its_program_had_not(open_app):
    first = plan(call("send", "publish", {"to": "${item}"}, for_each="${input}"))
    for crashes, sent in ((True, 1), (True, 1), (False, 1), (False, 2)):
        with suppress(ZeroDivisionError):
            async with await open_app() as app:
                for chunk in (["a"], ["b"]):
                    await app.run(first, chunk)
                assert 1 / (not crashes)
        assert keys(app) == {"a": sent, "b": sent}


async def test_a_programs_first_stage_keeps_its_keys_when_a_row_is_added(open_app):
    first = plan(call("send", "publish", {"to": "${item}"}, for_each="${input}"))
    for people in (["a"], ["b", "a"]):
        with suppress(ZeroDivisionError):
            async with await open_app() as app:
                await app.run(first, people)
                raise ZeroDivisionError
    assert keys(app) == {"a": 1, "b": 1}


async def test_runs_that_are_at_work_together_share_no_key(app, model):
    model.script = holding(held := {"Write to a"})
    runs = [await app.start(JOB, PEOPLE[:1]) for _ in range(2)]
    await until(lambda: model.count == 2)
    held.clear()
    for run in runs:
        await app.wait(run)
    assert keys(app) == {"a": 2}


async def test_a_start_is_no_rerun_of_one_beside_it_that_failed_sooner(app):
    tasks = plan(call("send", "publish", {"to": "a"}), call("end", "fail", depends_on=["send"]))
    await asyncio.gather(*(app.run(tasks) for _ in range(12)))
    assert keys(app) == {"a": 12}


async def test_a_programs_next_input_is_no_rerun_of_one_that_failed(app):
    tasks = plan(call("send", "publish", {"to": "a"}), call("end", "fail", depends_on=["send"]))
    for order in (1, 2):
        await app.run(tasks, order)
    assert keys(app) == {"a": 2}


async def test_a_programs_different_calls_never_share_a_key(open_app):
    def notice(text):
        return plan(call("send", "publish", {"to": text, "n": "${item}"}, for_each="${input}"))

    with suppress(ZeroDivisionError):
        async with await open_app() as app:
            for text in ("invoice", "reminder"):
                await app.run(notice(text), [text])
            raise ZeroDivisionError
    async with await open_app() as app:
        for text in ("welcome", "invoice", "reminder"):
            await app.run(notice(text), [text])
    assert keys(app) == {"invoice": 1, "reminder": 1, "welcome": 1}


async def test_each_different_call_of_a_specialist_has_its_own_key(open_app, model):
    tools = """
        from fanfold import current_workflow_task_context, tool
        @tool
        def mail(to: str) -> str:
            return current_workflow_task_context().idempotency_key
        @tool
        def bill(to: str) -> str:
            return mail(to)
    """
    calls = [Call("mail", to="a"), Call("mail", to="b"), Call("bill", to="a"), Call("mail", to="a")]
    model.script = lambda request: " ".join(request.tool_results) or calls
    app = await open_app({"tools/post.py": tools})
    *different, again = results(await app.run(plan(ask("one", "Go"))))["one"]["text"].split()
    assert (len(set(different)), again) == (3, different[0])
