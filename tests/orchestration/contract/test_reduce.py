from collections import Counter

import pytest

from fanfold.testing import Error, Reply
from tests.scripts import CONTINUE, KEEP_ANSWERS, markers, prompts, refusing, results, resumed
from tests.support import ask, call, plan

TOO_LONG = Error(400, "Your input exceeds the window.", code="context_length_exceeded")
ITEMS = [f"<{i}> " + "x" * 200 for i in range(60)]
EVERY = [f"<{i}>" for i in range(60)]


def window(size):
    """A reducer that repeats the markers that it is given, if they fit."""
    return lambda r: TOO_LONG if len(r.prompt) > size else " ".join(markers(r.prompt))


def reduce(**more):
    return plan(ask("all", "Merge: ${items}", "writer", reduce="${input}", **more))


async def test_an_array_that_fits_takes_one_call(app, model):
    model.script = window(100_000)
    status = await app.run(reduce(), ITEMS)
    assert results(status)["all"] == {"agent": "writer", "text": " ".join(EVERY)}
    assert (model.count, status["counts"]["total"]) == (1, 1)


async def test_a_known_window_is_never_exceeded_and_each_item_enters_one_leaf(open_app, model):
    config = "model: m\nmodels: {m: {max_input_tokens: 1000}}"
    app = await open_app({"agents.config.yaml": config})
    model.script = window(4000)
    status = await app.run(reduce(), ITEMS)
    leaves = [prompt for prompt in prompts(model) if "xxx" in prompt]
    assert len(leaves) > 2
    assert max(map(len, prompts(model))) <= 4000
    assert Counter(markers("".join(leaves))) == Counter(EVERY)
    assert markers(results(status)["all"]["text"]) == EVERY


async def test_an_unknown_window_is_found_by_splitting(app, model):
    model.script = window(1000)
    assert markers(results(await app.run(reduce(), ITEMS))["all"]["text"]) == EVERY


async def test_a_batch_that_leaves_no_room_for_its_answer_is_split(app, model):
    fits, cut = window(4000), Reply("<0> <1", finish="length")
    model.script = lambda request: cut if len(request.prompt) > 4000 else fits(request)
    assert markers(results(await app.run(reduce(), ITEMS))["all"]["text"]) == EVERY


async def test_an_answer_that_is_itself_too_long_is_not_bought_again_in_halves(app, model):
    model.script = lambda _: Reply("and so on", finish="length", usage=(3000, 4096))
    assert (await app.run(reduce(), ITEMS))["error"]["code"] == "subagent_output_truncated"
    assert model.count == 1


async def test_combine_merges_the_leaves(app, model):
    model.script = window(4000)
    status = await app.run(reduce(combine={"agent": "analyst", "task": "Join: ${items}"}), ITEMS)
    assert results(status)["all"] == {"agent": "analyst", "text": " ".join(EVERY)}
    assert all(prompt.startswith("Merge") == ("xxx" in prompt) for prompt in prompts(model))


async def test_an_item_that_cannot_fit_is_a_clear_failure(app, model):
    model.script = window(1000)
    error = (await app.run(reduce(), ["<0>", "<1>", "x" * 2000]))["error"]
    assert (error["code"], error["node_id"]) == ("workflow_reduce_too_large", "all")
    assert "item 2" in error["message"]


async def test_a_reducer_that_never_shortens_anything_ends(app, model):
    model.script = lambda request: TOO_LONG if len(request.prompt) > 1000 else "y" * 600
    status = await app.run(reduce(), ["x" * 600] * 4)
    assert status["error"]["code"] == "workflow_reduce_too_large"


async def test_only_the_final_call_is_told_what_is_missing(app, model):
    analyst, writer = refusing({ITEMS[7]}), window(4000)
    model.script = lambda r: (writer if "writer" in r.instructions else analyst)(r)
    await app.run(
        plan(
            ask("each", "${item}", for_each="${input}", execution=CONTINUE),
            ask("all", "${items}", "writer", reduce="${each.result}"),
        ),
        ITEMS,
    )
    answered = [prompt for prompt in prompts(model) if len(prompt) <= 4000]
    assert [prompt for prompt in answered if "each[7]" in prompt] == answered[-1:]


@pytest.mark.durability
async def test_a_resumed_tree_buys_no_finished_batch_again(app, model):
    fits = window(4000)
    model.script = lambda r: fits(r) if "xxx" in r.prompt else Error(400)
    failed = await app.run(reduce(), ITEMS)
    assert failed["error"]["node_id"] == "all"
    model.script, before = fits, model.count
    assert markers(results(await resumed(app, failed))["all"]["text"]) == EVERY
    assert model.count == before + 1


async def test_a_task_longer_than_the_assumed_window_is_left_to_the_provider(app, model):
    model.script = window(400_000)
    task = ask("all", "${input.brief} ${items}", "writer", reduce="${input.rows}")
    status = await app.run(plan(task), {"brief": "b" * 100_000, "rows": ITEMS})
    assert (markers(results(status)["all"]["text"]), model.count) == (EVERY, 1)


async def test_what_is_missing_reaches_a_reducer_through_tools_and_maps(open_app, model):
    app = await open_app({"tools/keep.py": KEEP_ANSWERS})
    model.script = lambda request: Error(400) if request.prompt in ("private", "2") else "ok"
    tasks = plan(
        ask("first", "${item}", for_each="${input}", execution=CONTINUE),
        call("same", "echo", {"value": "${item.result}"}, for_each="${first.result}"),
        call("keep", "keep", {"entries": "${same.result}"}),
        ask("second", "${index}", for_each="${keep.result}", execution=CONTINUE),
        ask("all", "${items}", "writer", reduce="${second.result}"),
    )
    assert (await app.run(tasks, ["a", "private", "b", "c"]))["partial"]
    told = prompts(model)[-1]
    assert "1 of 4 items failed in same" in told and "- same[1] (workflow_upstream_failed)" in told
    assert "1 of 3 items failed and are missing" in told
    assert "first" not in told and "private" not in told


@pytest.mark.parametrize(
    ("each", "line"),
    [
        (None, '{"n": 1}'),
        ("${item.source.id}: ${item.result.data.n}", '"T-1: 1"'),
        (
            "${item}",
            '{"index": 0, "result": {"agent": "analyst", "data": {"n": 1}}, "status": "completed"}',
        ),
    ],
)
async def test_an_item_is_its_answer_alone_unless_each_says_more(app, model, each, line):
    model.script = lambda _: {"n": 1}
    first = ask("each", "${item.id}", for_each="${input}", response_schema={"type": "object"})
    await app.run(
        plan(first, ask("all", "${items}", reduce="${each.result}", each=each)), [{"id": "T-1"}]
    )
    assert prompts(model)[-1] == f"[\n{line}\n]"


async def test_each_writes_null_for_a_field_that_an_item_lacks_unless_all_do(app, model):
    await app.run(reduce(each="${index} ${item.tag}"), [{"tag": "a"}, {}])
    assert prompts(model) == ['Merge: [\n"0 a",\n"1 null"\n]']
    rows = call("rows", "echo", {"value": [{"tag": "a"}]})
    status = await app.run(
        plan(rows, ask("all", "${items}", reduce="${rows.result}", each="${item.tga}"))
    )
    assert ("did you mean 'tag'" in status["error"]["message"], model.count) == (True, 1)


@pytest.mark.parametrize("reply", [Error(400, code="content_filter"), Reply(refusal="No.")])
async def test_an_item_that_was_filtered_or_refused_is_never_quoted(app, model, reply):
    replies = {"toxic": reply, "broken": Error(400)}
    model.script = lambda request: replies.get(request.prompt, "ok")
    tasks = plan(
        ask("first", "${item}", for_each="${input}", execution=CONTINUE),
        ask("second", "${index}", for_each="${first.result}"),
        ask("a", "A ${items}", reduce="${first.result}"),
        ask("b", "B ${items}", reduce="${second.result}"),
    )
    await app.run(tasks, ["fine", "toxic", "broken"])
    told = [prompt for prompt in prompts(model) if "2 of 3 items failed" in prompt]
    assert [("toxic" in each, "broken" in each) for each in told] == [(False, True)] * 2


async def test_a_reducer_without_items_is_told_why(app, model):
    when = {"ref": "${item}", "operator": "equals", "value": "true"}
    tasks = plan(
        ask("each", "${item}", for_each="${input}", when=when),
        ask("all", "${items}", reduce="${each.result}"),
    )
    await app.run(tasks, ["TRUE", "TRUE"])
    await app.run(tasks, [])
    skipped, empty = prompts(model)
    assert "There are no items: 2 of the 2 items of each were skipped" in skipped
    assert "There are no items: each had no items" in empty
