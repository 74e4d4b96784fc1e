"""Scoring against a column of the input."""

from random import Random

import pytest

from fanfold import Invalid
from tests.answers.jobs import EXPECT, LABEL, number_in, tickets
from tests.support import ask, plan


def counts(score):
    return {c["label"]: (c["answered"], c["low"], c["high"]) for c in score["counts"]}


async def test_a_failed_row_is_wrong_and_a_skipped_one_is_left_out(app, run):
    job = plan(LABEL | {"when": {"ref": "${item.id}", "operator": "less_than", "value": 30}})
    score = await app.score(await run(tickets(33), job, wrong={0, 3, 4}, failed={8}), expect=EXPECT)
    assert [score[n] for n in ("checked", "right", "failed", "unanswered")] == [30, 26, 1, 3]
    assert score["low"] < score["accuracy"] == 26 / 30 < score["high"]
    assert counts(score) == {"billing": (8, 10, 10), "access": (11, 10, 10), "other": (10, 10, 10)}
    assert [
        (c["expected"], c["answered"], [example["index"] for example in c["examples"]])
        for c in score["confusions"]
    ] == [("billing", "access", [0, 3]), ("access", "other", [4]), ("other", None, [8])]


@pytest.mark.parametrize("is_random", [True, False])
async def test_true_counts_come_only_from_rows_that_may_be_a_random_sample(app, run, is_random):
    checked = set(Random(1).sample(range(300), 90) if is_random else range(90))
    rows = [row if row["id"] in checked else row | {"truth": " "} for row in tickets(300)]
    score = await app.score(await run(rows, wrong=range(0, 300, 3)), expect=EXPECT)
    answered, low, high = counts(score)["access"]
    assert (score["checked"], answered) == (90, 200)
    if is_random:
        assert (score["random"], low <= 100 <= high < 150) == (None, True)
    else:
        assert (score["random"], low, high) == (False, None, None)


@pytest.mark.parametrize(
    ("schema", "answer", "cells"),
    [
        ({"enum": ["Stra\u00dfe", "b"]}, "Stra\u00dfe", ["STRASSE", " stra\u00dfe\u00a0"]),
        ({"type": "boolean"}, True, ["TRUE", "yes", 1, True]),
        ({"type": "number"}, 3, ["3", "3.0", 3.0]),
        ({"type": "string"}, "2027-01-04", ["2027-01-04T00:00:00"]),
        ({"enum": ["a", "b", None]}, None, ["null"]),
        ({"enum": ["7", "8"]}, "7", [7, 7.0]),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, ["a", "b"], ['["b", "a"]']),
    ],
)
async def test_a_truth_counts_as_people_write_it(app, run, schema, answer, cells):
    nested = {"type": "object", "properties": {"in": {"properties": {"it": schema}}}}
    rows = [{"text": "x", "the truth": cell} for cell in cells]
    id = await run(
        rows, plan(LABEL | {"response_schema": nested}), lambda _: {"in": {"it": answer}}
    )
    assert (await app.score(id, expect={"in.it": "the truth"}))["accuracy"] == 1


async def test_a_text_answer_is_the_field_answer(app, run):
    job = plan(LABEL | {"agent": "writer"})
    id = await run(tickets(3), job, lambda r: ["billing", "no", "Other"][number_in(r.prompt)])
    assert (await app.score(id, expect={"answer": "truth"}))["right"] == 2


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"ok": "truht"}, "no row has 'truht'; did you mean 'truth'"),
        ({"okay": "truth"}, "no answer has 'okay'; did you mean 'ok'"),
        ({"ok": "truth"}, "truth is 'billing' in row 1, and ok is true or false"),
    ],
)
async def test_a_truth_that_cannot_be_compared_is_refused(app, run, expect, message):
    job = plan(LABEL | {"response_schema": {"type": "object"}})
    id = await run(tickets(2), job, lambda _: {"ok": True})
    with pytest.raises(Invalid, match=message):
        await app.score(id, expect=expect)


async def test_the_last_map_of_a_chain_is_scored_by_the_first_ones_rows(app, run):
    again = ask("again", "${item.source.text}", for_each="${label.result}")
    score = await app.score(await run(tickets(3), plan(LABEL, again)), expect=EXPECT)
    assert (score["task"], score["right"]) == ("again", 3)
    with pytest.raises(Invalid, match="it could be label or twin"):
        await app.score(await run(tickets(1), plan(LABEL, LABEL | {"id": "twin"})), expect=EXPECT)


async def test_a_label_that_no_answer_could_have_is_refused_before_tuning_buys(app, run, model):
    rows = [*tickets(2), {"text": "ticket 2", "truth": "bill ing"}]
    message = "in row 3, and team is never 'bill ing'; did you mean 'billing'"
    with pytest.raises(Invalid, match=message):
        await app.tune(plan(LABEL), rows, expect=EXPECT)
    assert model.count == 0
    with pytest.raises(Invalid, match=message):
        await app.score(await run(rows), expect=EXPECT)
