"""A reply is bought once, and never stands in for one that might differ."""

import asyncio
from random import Random

import pytest

from fanfold import limits
from fanfold.service.chat.coordinator import Coordinator
from fanfold.testing import Call, Error, Reply
from tests.scripts import CONTINUE, prompts, results, resumed
from tests.support import MAIN, ask, plan, specialist, until

EACH = ask("each", "${item}", for_each="${input}")
ONE = ask("one", "question")
READ = {
    "tools/read.py": """
        from pathlib import Path
        from fanfold import tool

        @tool
        def read(name: str) -> str:
            "Read a file."
            return (Path(__file__).parent.parent / name).read_text()
    """
}


@pytest.fixture
def env(env, model):
    """No two answers of this model are alike, and they arrive in any order."""

    async def script(request):
        await asyncio.sleep(random.random() / 50)
        return Reply(f"answer {request.number}", usage=(900, 100))

    random, model.script = Random(0), script
    return env | {"FANFOLD_REUSE": "true"}


def answers(status, task="each"):
    return [entry["result"]["text"] for entry in results(status)[task]]


def bought(status):
    return status["usage"]["bought_replies"]


async def test_only_changed_rows_and_what_reads_them_are_bought_again(app, model):
    def tasks(reducer):
        review = EACH | {"task": "${item.text}"}
        return plan(review, ask("all", reducer + "${items}", "writer", reduce="${each.result}"))

    rows = [{"text": f"row {n}"} for n in range(6)]
    first, again = await app.run(tasks("Sum"), rows), await app.run(tasks("Sum"), rows)
    assert (model.count, results(again)) == (7, results(first))
    assert bought(await app.run(tasks("Add"), rows)) == 1

    edited = [{"text": "new"}, *(row | {"unused": 1} for row in rows[:5]), {"text": "changed"}]
    status = await app.run(tasks("Sum"), edited)
    assert (bought(status), model.count) == (3, 11)
    assert answers(status)[1:6] == answers(first)[:5]


async def test_a_new_group_leaves_the_other_groups_answers_alone(app, model):
    groups = ask("each", "${items}", reduce="${input}", group_by="${item.id}", each="${item.text}")
    rows = [{"id": id, "text": "same"} for id in "abc"]
    first, more = await app.run(plan(groups), rows[:2]), await app.run(plan(groups), rows)
    assert (len(set(answers(more))), model.count) == (3, 3)
    assert set(answers(first)) < set(answers(more))


async def test_a_reused_reply_is_counted_and_logged_and_needs_no_budget_or_rate(open_app, model):
    app = await open_app()
    cost = (await app.run(plan(EACH), [1, 2, 3]))["usage"]["cost"]
    await app.close()
    slow = {"agents.config.yaml": "models: {gpt-6-luna: {requests_per_minute: 0.001}}"}
    app = await open_app(slow, max_tokens=1, max_cost=0.000001)
    status = await app.run(plan(EACH), [1, 2, 3])
    usage = status["usage"]
    assert (status["runtime_status"], model.count) == ("Completed", 3)
    assert (usage["total_tokens"], usage["cost"], usage["bought_replies"]) == (0, 0, 0)
    assert (usage["reused_replies"], usage["saved_tokens"]) == (3, 3000)
    assert usage["saved_cost"] == pytest.approx(cost)
    log = [entry["event"] async for entry in app.logs(status["workflow_id"], node="each[1]")]
    assert log == ["node_started", "reply_reused", "node_completed"]


async def test_five_votes_are_five_answers_both_times_and_a_sixth_is_bought(app, model):
    tasks = plan(EACH, ask("then", "same", for_each="${each.result}"))
    first, again = await app.run(tasks, ["vote"] * 5), await app.run(tasks, ["vote"] * 5)
    assert len({*answers(first), *answers(first, "then")}) == model.count == 10
    assert results(again) == results(first)
    more = await app.run(tasks, ["vote"] * 6)
    assert (len(set(answers(more))), model.count) == (6, 12)
    assert set(answers(first)) < set(answers(more))


async def test_votes_stay_apart_when_other_rows_come_between_them(open_app, model, monkeypatch):
    monkeypatch.setattr("fanfold.orchestration.activities.reply_claims.POOLS_PER_SLOT", 1)
    app, rows = await open_app(max_parallelism=1), ["vote", "other"] * 3
    first, again = await app.run(plan(EACH), rows), await app.run(plan(EACH), [*rows, "vote"])
    assert (answers(again)[:6], len(set(answers(again)))) == (answers(first), 7)


async def test_two_runs_at_once_each_get_all_the_votes(app, model):
    first = await app.run(plan(EACH), ["vote"] * 5)
    both = await asyncio.gather(*(app.run(plan(EACH), ["vote"] * 5) for _ in range(2)))
    assert ([answers(each) for each in both], model.count) == ([answers(first)] * 2, 5)


@pytest.mark.durability
async def test_votes_stay_apart_across_a_restart_and_a_resume(open_app, model):
    app = await open_app()
    await app.run(plan(EACH), ["vote"] * 3)
    gate = {"id": "gate", "type": "approval", "prompt": "On?", "depends_on": ["each"]}
    late = ask("late", "vote", for_each=[1, 2, 3], depends_on=["gate"])
    run = await app.start(plan(EACH, gate, late), ["vote"] * 2)
    await until(lambda: app.pending(run))
    await app.cancel(run)
    await app.close()
    app = await open_app()
    await app.resume(run)
    (question,) = await until(lambda: app.pending(run))
    await app.respond(run, question.request_id, {"approved": True})
    status = await app.wait(run)
    assert len({*answers(status), *answers(status, "late")}) == model.count == 5


async def test_tools_run_again_so_a_change_behind_one_gives_a_new_answer(open_app, model):
    app = await open_app(READ)
    model.script = lambda r: r.tool_results[0] if r.tool_results else Call("read", name=r.prompt)
    for name in "ab":
        (app.root / name).write_text("open")
    await app.run(plan(EACH), ["a", "b"])
    (app.root / "b").write_text("merged")
    status = await app.run(plan(EACH), ["a", "b"])
    assert (answers(status), model.count) == (["open", "merged"], 5)


async def test_a_tool_loop_that_is_suspended_goes_on_where_it_was(open_app, model):
    def script(request):
        calls = [Call("read", name="tools/read.py")] if len(request.tool_results) < 4 else []
        return Reply("done", calls=calls, usage=(100, 9900))

    app, model.script = await open_app(READ, max_tokens=35_000), script
    status = await app.run(plan(ONE), fresh=True)
    assert (status["runtime_status"], model.count) == ("Suspended", 3)
    usage = (await resumed(app, status, max_tokens=100_000))["usage"]
    assert (model.count, usage["total_tokens"], usage["reused_replies"]) == (5, 50_000, 0)


async def test_a_retry_a_resume_and_the_next_run_ask_again_after_a_failed_check(app, model):
    retry = {"retry": {"max_attempts": 2, "backoff": {"initial": "PT0.01S"}}}
    tasks = plan(EACH | {"response_schema": {"type": "integer"}, "execution": CONTINUE | retry})
    status = await app.run(tasks, ["same", "same"])
    each_time = model.count
    assert (status["counts"]["failed"], each_time >= 6) == (2, True)
    await resumed(app, status)
    await app.run(tasks, ["same", "same"])
    assert model.count == 3 * each_time


async def test_a_repaired_answer_is_reused_with_its_repair(app, model):
    model.script = lambda request: "seven" if request.prompt == "question" else "7"
    tasks = plan(ONE | {"response_schema": {"type": "integer"}})
    await app.run(tasks)
    assert (results(await app.run(tasks))["one"]["data"], model.count) == (7, 2)


async def test_a_reused_reply_whose_attempt_fails_is_not_used_by_the_retry(open_app, model):
    def script(request):
        if not request.tool_results:
            return Call("read", name="a" if model.count == 1 else "b")
        return request.tool_results[0] or Reply("cut", finish="length")

    app, model.script = await open_app(READ), script
    for name in "ab":
        (app.root / name).write_text(name)
    await app.run(plan(ONE))
    (app.root / "a").write_text("")
    status = await app.run(plan(ONE))
    assert status["runtime_status"] == "Failed"
    assert results(await resumed(app, status))["one"]["text"] == "b"


async def test_after_a_fresh_run_later_runs_get_its_answers(app, model):
    old = await app.run(plan(EACH), ["a", "a", "b"])
    new = await app.run(plan(EACH), ["c", "a", "a", "b"], fresh=True)
    assert (len({*answers(old), *answers(new)}), model.count) == (7, 7)
    later = await app.run(plan(EACH), ["a", "a", "b"])
    assert (set(answers(later)), model.count) == (set(answers(new)[1:]), 7)


async def test_owners_and_chats_share_nothing(open_app, model):
    app = await open_app({"other.agent.md": MAIN.format(workflows="", keys="")})
    callers = [{}, {"agent": "other"}, {"session": "a"}, {"session": "b"}]
    assert [bought(await app.run(plan(ONE), **how)) for how in callers * 2] == [1] * 4 + [0] * 4


async def test_a_coordinator_and_its_delegate_always_ask(open_app, model):
    def script(request):
        if "delegate_analyst" in request.tools and not request.tool_results:
            return Call("delegate_analyst", task="question")
        return "ok"

    app, model.script = await open_app(keys="subagents: [{agent: analyst}]\n"), script
    await app.run(plan(ONE), session="a")
    for _ in range(2):
        await Coordinator(app).chat("main", "a", "hello")
    assert prompts(model).count("question") == 3


async def test_an_agent_can_opt_out(open_app, model):
    app = await open_app({"analyst.agent.md": specialist("analyst", "reuse: false\n")})
    for _ in range(2):
        await app.run(plan(ONE, ask("two", "other", "writer")))
    assert sorted(prompts(model)) == ["other", "question", "question"]


async def test_prune_deletes_replies(app, model):
    await app.run(plan(ONE))
    await app.prune(3600)
    assert bought(await app.run(plan(ONE))) == 0
    await app.prune(0)
    assert bought(await app.run(plan(ONE))) == 1


async def test_an_expired_reply_is_not_used_and_the_end_of_any_run_deletes_it(app, monkeypatch):
    await app.run(plan(EACH), ["a", "b"])
    with monkeypatch.context() as later:
        later.setattr(limits, "REUSE_SECONDS", 0)
        assert bought(await app.run(plan(EACH), ["a"])) == 1
    assert bought(await app.run(plan(EACH), ["b"])) == 1


async def test_a_failed_attempt_leaves_the_replies_that_earlier_runs_bought(open_app, model):
    def script(request):
        if not request.tool_results:
            return Call("read", name="a")
        return Error(400) if request.tool_results == ["bad"] else "done"

    app, model.script, endings = await open_app(READ), script, []
    for text, fresh in (("good", False), ("bad", False), ("bad", True), ("good", False)):
        (app.root / "a").write_text(text)
        endings.append((status := await app.run(plan(ONE), fresh=fresh))["runtime_status"])
    assert (endings, bought(status)) == (["Completed", "Failed", "Failed", "Completed"], 0)
