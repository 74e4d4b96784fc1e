"""Sources, conditions, splits and queries, as parts of a run."""

import pytest

from fanfold import Invalid
from fanfold.testing import Error
from tests.scripts import CONTINUE, prompts, results, resumed
from tests.support import ask, call, plan, query

LABEL = {"type": "object", "required": ["label"], "properties": {"label": {"type": "string"}}}
ROWS = [{"id": f"T-{n}", "text": text} for n, text in enumerate(["bug", "idea", "bug", "?"])]
SORT = ask("sort", "${item.text}", for_each="${input}", response_schema=LABEL, execution=CONTINUE)
COUNT = "SELECT result.data.label AS label, list(source.id) AS ids FROM r GROUP BY 1 ORDER BY 1"


def labelling(request):
    return Error(400) if request.prompt == "?" else {"label": request.prompt}


async def test_a_chain_of_maps_reaches_its_source_and_copies_it_nowhere(app, model):
    only = {"ref": "${item.source.n}", "operator": "greater_than", "value": 9}
    tasks = plan(
        ask("a", "A", for_each="${input}"),
        ask("b", "${item}", for_each="${a.result}", when=only),
        call("c", "echo", {"value": '${item.source["a.b {c}"]}'}, for_each="${b.result}"),
        call("first", "echo", {"value": "${c.result.0.source.n}"}),
    )
    found = results(await app.run(tasks, [{"n": "9", "a.b {c}": "x"}, {"n": "10", "a.b {c}": "y"}]))
    assert found["c"] == [
        {"index": 0, "status": "skipped", "result": None},
        {"index": 1, "status": "completed", "result": "y"},
    ]
    assert (found["first"], "source" in prompts(model)[-1]) == ("9", False)


async def test_a_map_whose_own_condition_is_false_does_not_read_its_array(app, model):
    never = {"ref": "${input}", "operator": "in", "value": ["deep"]}
    tasks = plan(
        call("rows", "echo", {"value": [1]}, when=never),
        ask("each", "${item}", for_each="${rows.result}", when=never),
        ask("all", "${items}", reduce="${each.result}"),
    )
    status = await app.run(tasks, "quick")
    assert [task["state"] for task in status["tasks"]] == ["skipped", "skipped", "completed"]
    assert results(status)["each"] == []
    assert "each was skipped, because its condition did not hold" in prompts(model)[0]


async def test_a_query_counts_what_completed_and_what_is_missing_travels_on(app, model):
    model.script = labelling
    tasks = plan(SORT, query("count", COUNT, r="${sort.result}"), ask("say", "Say ${count.result}"))
    status = await app.run(tasks, ROWS)
    assert results(status)["count"] == [
        {"label": "bug", "ids": ["T-0", "T-2"]},
        {"label": "idea", "ids": ["T-1"]},
    ]
    assert "1 of 4 items failed in sort" in prompts(model)[-1]

    model.script = lambda request: {"label": "idea"}
    status = await resumed(app, status)
    assert results(status)["count"][1] == {"label": "idea", "ids": ["T-1", "T-3"]}
    assert "failed" not in prompts(model)[-1]


async def test_a_wrong_column_is_refused_before_anything_is_paid_for(app, model):
    wrong = query("wrong", COUNT.replace("source.id", "source.idd"), r="${sort.result}")
    after = ask("say", "${item.labl}", for_each="${count.result}")
    with pytest.raises(Invalid) as refusal:
        await app.run(plan(SORT, wrong, query("count", COUNT, r="${sort.result}"), after), ROWS)
    sql, template = refusal.value.problems
    assert (sql.path, '"idd"' in sql.message, '"id"' in sql.message) == ("tasks[1].sql", True, True)
    assert ("did you mean 'label'" in template.message, model.count) == (True, 0)


async def test_a_query_without_rows_hands_on_its_columns(app):
    tasks = plan(
        call("rows", "echo", {"value": ROWS}),
        query("none", "SELECT id, text FROM r WHERE id = ''", r="${rows.result}"),
        query("names", "SELECT column_name FROM (DESCRIBE r)", r="${none.result}"),
    )
    assert results(await app.run(tasks))["names"] == [{"column_name": n} for n in ("id", "text")]


async def test_a_split_feeds_a_map_and_loses_nothing(app, model):
    text = "".join(f"Paragraph {n} says little.\n\n" for n in range(40))
    parts = {"id": "parts", "type": "split", "from": "${input}", "tokens": 50}
    review = ask("review", "${item.path}:${item.line}", for_each="${parts.result}")
    files = [{"path": "long", "text": text}, {"path": "short", "text": "Hi."}]
    *long, short = results(await app.run(plan(parts, review), files))["parts"]
    assert short == {"path": "short", "text": "Hi.", "part": 1, "parts": 1, "line": 1}
    assert "".join(piece["text"] for piece in long) == text
    assert sorted(prompts(model)) == sorted(["short:1", *(f"long:{each['line']}" for each in long)])


async def test_a_split_takes_the_texts_that_a_map_fetched(app, model):
    fetch = call(
        "fetch", "echo", {"value": "${item.page}"}, for_each="${input}", execution=CONTINUE
    )
    parts = {"id": "parts", "type": "split", "from": "${fetch.result}", "field": "result"}
    review = ask("review", "${item.source.url}: ${item.result}", for_each="${parts.result}")
    await app.run(plan(fetch, parts, review), [{"url": "a", "page": "Hi."}, {"url": "b"}])
    assert prompts(model) == ["a: Hi."]


async def test_a_failed_item_is_told_in_the_fields_that_the_plan_names(app, model):
    model.script = labelling
    example = "As in ${sort.result.0.result.text}: ${count.result}"
    tasks = plan(
        SORT,
        query("count", COUNT, r="${sort.result}"),
        ask("one", example),
        ask(
            "all", "${items}", reduce="${sort.result}", each="${item.source.id}", depends_on=["one"]
        ),
    )
    await app.run(tasks, [row | {"email": "private"} for row in ROWS])
    assert "1 of 4 items failed in sort" in prompts(model)[-2]
    assert prompts(model)[-1].endswith(""": '{"id":"T-3","text":"?"}'""")
