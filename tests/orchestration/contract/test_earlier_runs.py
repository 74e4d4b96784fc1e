"""`${runs.ID.TASK.result}` is the earlier task as it was, and nothing is bought for it."""

import pytest

from fanfold.errors import Invalid
from fanfold.inputs import FailedRow, InputRows, Omissions
from fanfold.testing import Error
from tests.scripts import prompts, results
from tests.support import ask, plan, query

ROWS = [{"id": n, "text": text} for n, text in enumerate(["bill", "bug", "bad", "bill", "skip"])]
KIND = {"type": "object", "properties": {"kind": {"type": "string"}}}
LABEL = ask(
    "label",
    "label ${item.text}",
    for_each="${input}",
    when={"ref": "${item.text}", "operator": "not_equals", "value": "skip"},
    response_schema=KIND,
    execution={"continue_on_error": True},
)
FIRST = plan(
    LABEL,
    query("counts", "SELECT result.data.kind, count(*) n FROM r GROUP BY 1", r="${label.result}"),
    query("none", "SELECT source.id FROM r LIMIT 0", r="${label.result}"),
    ask("kinds", "${items}", reduce="${label.result}", group_by="${item.source.text}")
    | {"execution": {"continue_on_error": True}},
)


def labeller(request):
    if not request.prompt.startswith("label"):
        return request.prompt
    return Error(400) if "bad" in request.prompt else {"kind": request.prompt.split()[1]}


def follow_up(label):
    return [
        query("q", "SELECT index, source.id FROM r WHERE result.data.kind = 'bill'", r=label),
        ask("each", "${index} ${item.source.id} ${item.result.data.kind}", for_each=label)
        | {"execution": {"continue_on_error": True}},
        ask("again", "${item.source.text}", for_each="${each.result}")
        | {"execution": {"continue_on_error": True}},
        ask("sum", "${items}", reduce=label),
    ]


@pytest.fixture
async def first(app, model):
    model.script = labeller
    return (await app.run(FIRST, ROWS, session="s"))["workflow_id"]


async def test_a_map_is_read_as_if_it_were_the_plans_own_even_after_pruning(app, model, first):
    own = results(await app.run(plan(LABEL, *follow_up("${label.result}")), ROWS))
    gate = {"id": "gate", "type": "approval", "prompt": "Go on?"}
    tasks = [
        each | {"depends_on": ["gate"]} for each in follow_up(f"${{runs.{first}.label.result}}")
    ]
    before = model.count
    run = await app.start(plan(gate, *tasks), session="s", fresh=True)
    await app.settle(run, asked=True)
    assert await app.prune(0) == 2
    [question] = await app.pending(run)
    await app.respond(run, question.request_id, {"approved": True})

    status = await app.wait(run)
    found, copy = results(status), f"label-of-{first}"
    assert [found[name] for name in (copy, "q", "each", "again")] == [
        own[name] for name in ("label", "q", "each", "again")
    ]
    assert found["sum"]["text"].split("- label")[0] == own["sum"]["text"].split("- label")[0]
    assert "1 of 5 items failed and are missing" in found["sum"]["text"]
    assert status["partial"] and status["missing"][0]["item"] == '{"id":2,"text":"bad"}'
    assert not [each for each in prompts(model)[before:] if each.startswith("label")]


async def test_what_failed_on_the_way_to_a_result_is_named_with_it(app, first):
    told = ask("sum", f"${{runs.{first}.counts.result.0.n}}")
    status = await app.run(plan(told), session="s")
    assert f"1 of 5 items failed in label-of-{first}" in results(status)["sum"]["text"]
    assert [each["node_id"] for each in status["missing"]] == [f"label-of-{first}[2]"]


async def test_rows_that_the_earlier_input_lacked_are_named_too(app):
    lacking = Omissions([FailedRow(1, {"path": "b"}, "file_unreadable", "b is broken")])
    count = plan(query("q", "SELECT count(*) n FROM t", t="${input}"))
    first = (await app.run(count, InputRows([{"path": "a"}], lacking)))["workflow_id"]
    status = await app.run(plan(ask("sum", f"${{runs.{first}.q.result}}")))
    assert "1 of 2 items failed in input" in results(status)["sum"]["text"]
    assert status["missing"][0]["item"] == '{"path":"b"}'


async def test_groups_and_the_columns_of_an_empty_result_are_kept(app, first):
    groups = query("groups", 'SELECT "group" AS g FROM r', r=f"${{runs.{first}.kinds.result}}")
    empty = query("empty", "SELECT count(id) n FROM r", r=f"${{runs.{first}.none.result}}")
    found = results(await app.run(plan(groups, empty), session="s"))
    assert (found["groups"], found["empty"]) == ([{"g": "bill"}, {"g": "bug"}], [{"n": 0}])


async def test_a_trial_samples_it_for_a_map_and_not_for_a_query(app, model):
    model.script = labeller
    rows = [{"id": n, "text": "bill"} for n in range(30)]
    label = f"${{runs.{(await app.run(plan(LABEL), rows))['workflow_id']}.label.result}}"
    count, each, *_ = follow_up(label)
    trial = await app.run(plan(each), sample=3)
    assert (len(results(trial)["each"]), trial["trial"]["projection"]["calls"]) == (3, 30)
    assert len(results(await app.run(plan(count), sample=3))["q"]) == 30
    tried = set(prompts(model)[-3:])
    assert tried < {each["result"]["text"] for each in results(await app.run(plan(each)))["each"]}


async def test_a_trial_samples_no_item_that_was_skipped_there(app, model):
    model.script = labeller
    rows = [{"id": n, "text": "skip" if n % 20 else "bill"} for n in range(100)]
    label = f"${{runs.{(await app.run(plan(LABEL), rows))['workflow_id']}.label.result}}"
    trial = await app.run(plan(follow_up(label)[1]), sample=2)
    assert [each["status"] for each in results(trial)["each"]] == ["completed"] * 2
    assert trial["trial"]["projection"]["calls"] == 5


@pytest.mark.parametrize(
    ("reference", "session", "told"),
    [
        ("label.result", "another", "no run of this owner and session"),
        ("label.result", None, "no run of this owner and session"),
        ("labels.result", "s", "did you mean 'label'"),
        ("label.result.0.result.data.sort", "s", "has no 'sort'"),
    ],
)
async def test_a_reference_that_leads_nowhere_is_refused_with_its_place(
    app, first, reference, session, told
):
    with pytest.raises(Invalid) as refusal:
        await app.start(plan(ask("a", f"${{runs.{first}.{reference}}}")), session=session)
    [problem] = refusal.value.problems
    assert (problem.path, told in problem.message) == ("tasks[0].task", True)


async def test_a_trials_sample_is_never_taken_for_the_whole(app, model):
    model.script = labeller
    trial = (await app.run(plan(LABEL), ROWS, sample=1))["workflow_id"]
    with pytest.raises(Invalid, match="is a trial"):
        await app.start(plan(ask("a", f"${{runs.{trial}.label.result}}")))
