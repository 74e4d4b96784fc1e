"""Scores, marks, diffs, tuning and transcripts on the command line and over HTTP."""

import csv

import pytest

from tests.answers.jobs import KEYED, analyst, erring, tickets
from tests.service.cli.shell import Shell
from tests.service.http.conftest import sites
from tests.support import write_app


@pytest.fixture
def fanfold(tmp_path, model):
    with Shell(write_app(tmp_path, analyst()), model.env) as shell:
        shell.save("plan.json", KEYED)
        yield shell


def ran(fanfold, model, rows, **errors):
    model.script = erring(**errors)
    return fanfold("run", "plan.json", "--input", fanfold.save("rows.json", rows)).json[
        "workflow_id"
    ]


def read(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_score_diff_and_transcript(fanfold, model):
    before, after = ran(fanfold, model, tickets(6), wrong={0}), ran(fanfold, model, tickets(7))
    said = fanfold("score", before, "--expect", "team=truth").out
    assert "label is 83.3% right (95% interval 35.9% to 99.6%)" in said
    assert "1 x billing was answered access" in said
    said = fanfold("diff", before, after, "--expect", "team=truth", "--output", "d.csv").out
    assert "1 changed, 1 added, 0 removed" in said and "within chance" in said
    assert [
        (row["change"], row["text"], row["before_team"], row["after_team"])
        for row in read(fanfold.folder / "d.csv")
    ] == [("changed", "ticket 0", "access", "billing"), ("added", "ticket 6", "", "billing")]
    said = fanfold("logs", after, "--node", "label[3]", "--transcript").out
    assert "| You are the analyst." in said and "| Route ticket 3" in said
    assert fanfold("score", before, "--expect", "team").code == 2


def test_marking_and_the_export_of_marks(fanfold, model):
    id = ran(fanfold, model, tickets(9))
    score = fanfold("mark", id, "--json", typed="y\nY\nteam=Other\nq\n").json
    assert (score["checked"], score["random"]) == (3, True)
    assert fanfold("mark", id, typed="maybe\ny\n").code == 2
    fanfold("prune", "--older-than", "PT0S")
    assert "3 marks" in fanfold("marks", "--output", "m.csv", "--delete").out
    rows = read(fanfold.folder / "m.csv")
    assert [row["right_team"] for row in rows] == [rows[0]["truth"], rows[1]["truth"], "other"]
    assert fanfold("marks", "--json").json == {"marks": []}


def test_tune_prints_a_table_and_the_lines(fanfold, model):
    model.script = erring()
    tuned = fanfold("tune", "plan.json", "--input", fanfold.save("rows.json", tickets(100)))
    assert "will spend at most $" in tuned.err and "the choice" in tuned.out
    assert tuned.out.endswith("Put this in analyst.agent.md:\npack: 50\n")


async def test_a_caller_judges_its_own_runs_and_sees_no_instructions(tmp_path, model):
    model.script = erring(wrong={1})
    async with sites(tmp_path, model) as serve:
        site = await serve(analyst())
        before, run = await site.run(KEYED, tickets(2)), await site.run(KEYED, tickets(5))
        assert (await site.get(f"/runs/{run}/score", expect="team=truth"))["right"] == 4
        [row] = (await site.get(f"/runs/{run}/unmarked", limit=1))["rows"]
        marked = await site.user.post(
            f"/runs/{run}/marks", json={"index": row["index"], "verdict": True}
        )
        assert (marked.json()["checked"], marked.json()["random"]) == (1, True)
        page = await site.get(f"/runs/{run}/diff/{before}", limit=2)
        assert (page["added"], len(page["rows"]), page["next"]) == (3, 2, 2)

        transcript = f"/runs/{run}/nodes/label[0]/transcript"
        own, whole = [(await each.get(transcript)).text for each in (site.user, site.admin)]
        assert ("ticket 0" in own, "You are" in own, "You are" in whole) == (True, False, True)
        stranger = site.client("key-for-callers", "session-b")
        for path in (transcript, f"/runs/{run}/score", f"/runs/{run}/diff/{before}"):
            assert (await stranger.get(path)).status_code == 404

        body = {"plan": KEYED, "input": tickets(100), "expect": {"team": "truth"}}
        assert (await site.user.post("/tune", json=body)).status_code in (401, 403)
        assert (await site.user.get("/marks")).status_code in (401, 403)
        assert (await site.admin.post("/tune", json=body)).json()["choice"]["pack"] == 50
        assert len((await site.admin.get("/marks")).json()["marks"]) == 1
