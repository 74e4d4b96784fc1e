"""Marks score the run that they were made on, and later ones."""

import pytest

from fanfold import Invalid
from tests.answers.jobs import KEYED, LABEL, TEAMS, erring, tickets
from tests.support import plan


async def check(app, id, count):
    rows = await app.unmarked(id, limit=count)
    await app.mark(id, {row["index"]: {"team": row["source"]["truth"]} for row in rows})
    return [row["source"]["id"] for row in rows]


async def test_rows_come_in_a_random_order_and_chosen_ones_are_told_apart(app, run):
    id = await run(tickets(200), wrong=range(0, 200, 6), failed={5})
    first, then = await check(app, id, 30), await check(app, id, 30)
    assert (len({*first, *then}), first == sorted(first), max(first) > 100) == (60, False, True)
    score = await app.score(id)
    wrong = [n for n in first + then if n % 6 == 0 or n == 5]
    assert (score["random"], score["right"]) == (True, 60 - len(wrong))
    assert all(each["low"] <= 67 <= each["high"] + 1 for each in score["counts"])
    await app.mark(id, {(await app.unmarked(id))[-1]["index"]: False})
    later = await app.score(id)
    assert (later["random"], later["checked"], later["counts"]) == (False, 61, score["counts"])
    assert later["random_part"]["accuracy"] == score["accuracy"]


async def test_todays_marks_score_tomorrows_prompt_after_a_prune(app, run):
    await check(app, await run(tickets(9), KEYED, wrong={0, 1}), 9)
    assert await app.prune(0) == 1
    moved = [row | {"note": "new"} for row in reversed(tickets(10))]
    moved[1]["text"] = "ticket 8, which now says something else"
    job = plan(KEYED["tasks"][0] | {"task": "Sort ${item.text}"})
    score = await app.score(id := await run(moved, job, wrong={1, 2}, why="other words"))
    assert (score["checked"], score["right"]) == (8, 6)
    assert sorted(row["source"]["id"] for row in await app.unmarked(id)) == [8, 9]


async def test_a_bare_no_judges_only_the_same_answer_and_gives_no_counts(app, run):
    await app.mark(id := await run(tickets(2), wrong={0, 1}), {0: False, 1: False})
    score = await app.score(id)
    assert (score["checked"], score["right"], score["counts"][0]["estimate"]) == (2, 0, None)
    assert (await app.score(await run(tickets(2), wrong={1}, why="reworded")))["checked"] == 1


async def test_free_text_that_nobody_has_seen_is_unchecked(app, run):
    job = plan(LABEL | {"agent": "writer"})
    await app.mark(await run(tickets(2), job, lambda _: "Dear Sir"), {0: True, 1: True})
    score = await app.score(
        await run(tickets(2), job, lambda r: f"Dear {r.prompt[-1:] < '1' and 'Sir'}")
    )
    assert (score["checked"], score["right"]) == (1, 1)


async def test_marks_stay_with_their_task_and_session(app, run):
    await check(app, await run(tickets(3)), 3)
    other_task = await run(tickets(3), plan(LABEL | {"id": "other"}))
    in_chat = (await app.run(plan(LABEL), tickets(3), session="s"))["workflow_id"]
    assert [(await app.score(id))["checked"] for id in (other_task, in_chat)] == [0, 0]
    assert sorted(mark["values"]["team"] for mark in await app.marks()) == sorted(TEAMS)


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        ({1: {"team": "biling"}}, "did you mean 'billing'"),
        ({1: {"taem": "billing"}}, "no answer has 'taem'"),
        ({2: True}, "row 2 failed"),
        ({3: True}, "no answered row 3"),
        ({1: "yes"}, "must be true, false"),
    ],
)
async def test_a_mistaken_mark_is_refused_with_those_beside_it(app, run, verdicts, message):
    id = await run(tickets(3), failed={2})
    with pytest.raises(Invalid, match=message):
        await app.mark(id, {0: True} | verdicts)
    assert await app.marks() == []


async def test_a_programs_questions_keep_their_marks_apart(app, model):
    async def checked(task, **how):
        rows = await app.map("analyst", tickets(2), task, **how)
        found = (await app.score(rows.run_id))["checked"]
        await app.mark(rows.run_id, {0: True})
        return found

    model.script = erring()
    assert [await checked(f"{ask} ${{item.text}}") for ask in ("Spam?", "Urgent?", "Spam?")] == [
        0,
        0,
        1,
    ]
    assert [await checked(f"{ask} ${{item.text}}", id="spam") for ask in ("Spam?", "Junk?")] == [
        0,
        1,
    ]


async def test_marks_score_a_later_run_whose_loop_ends_in_another_round(app, run):
    loop = {"id": "loop", "type": "repeat", "tasks": [LABEL]}
    await check(app, await run(tickets(3), plan(loop | {"max_rounds": 1})), 3)
    score = await app.score(await run(tickets(3), plan(loop | {"max_rounds": 2}), wrong={0}))
    assert (score["task"], score["checked"], score["right"]) == ("label-round-2", 3, 2)
