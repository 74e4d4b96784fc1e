import pytest

from fanfold.testing import Error
from tests.data.test_writers import read_csv
from tests.support import ask, plan

REVIEW = ask("review", "${item.text}", for_each="${input}")
DIGEST = ask("digest", "Sum up ${items}", "writer", reduce="${review.result}")
RUN = ("run", "p.json", "--input", "in.csv")


@pytest.fixture
def folder(fanfold):
    (fanfold.folder / "in.csv").write_text("id,text\n007,один\n8,two\n", encoding="utf-8")
    fanfold.save("p.json", plan(REVIEW, DIGEST))
    return fanfold.folder


def test_a_failed_run_writes_what_it_has_and_a_resume_the_rest(fanfold, folder, model):
    fanfold.save(
        "p.json",
        plan(REVIEW | {"execution": {"continue_on_error": True, "min_success": 1}}, DIGEST),
    )
    (report := folder / "report.md").write_text("Last week's")
    report.chmod(0o600)
    model.script = lambda request: Error(400) if request.prompt == "two" else "# Fine"
    outputs = ("--output", "table.CSV", "--output", "report.md")
    failed = fanfold(*RUN, *outputs)
    assert (failed.code, report.read_text()) == (1, "Last week's")
    assert "Wrote table.CSV from review: 2 rows, 1 failed" in failed.err
    assert "report.md was not written, and is as it was" in failed.err
    assert read_csv(folder / "table.CSV")[2][:4] == ["8", "two", "", "failed"]

    model.script, run_id = lambda _: "# Fine", failed.json["workflow_id"]
    assert fanfold("resume", run_id, *outputs, "--output", "digest=digest.json").code == 0
    assert read_csv(folder / "table.CSV") == [
        ["id", "text", "answer", "status", "error"],
        ["007", "один", "# Fine", "completed", ""],
        ["8", "two", "# Fine", "completed", ""],
    ]
    assert (report.read_text(), report.stat().st_mode & 0o777) == ("# Fine\n", 0o600)
    assert (folder / "digest.json").read_text() == '"# Fine"\n'

    (folder / "main.agent.md").write_text("broken")
    exported = fanfold("export", run_id, "rows.md", "--task", "review", "--json")
    assert (exported.code, exported.json["rows"], exported.json["run"]) == (0, 2, "completed")
    assert "| 007 | один | \\# Fine | completed |  |" in (folder / "rows.md").read_text()
    assert not list(folder.glob(".fanfold-*"))


@pytest.mark.parametrize(
    ("outputs", "told"),
    [
        ("out.xls", "must end in one of .csv, .xlsx"),
        ("absent/out.csv", "there is no folder"),
        ("tools/../in.csv", "would replace a file that this run reads"),
        ("review=p.json", "would replace a file that this run reads"),
        ("reveiw=out.csv", "did you mean 'review'?"),
        ("review=out.csv again=./out.csv", "is named twice"),
        ("out.csv", "write --output review=out.csv or --output again=out.csv"),
    ],
)
def test_a_bad_output_is_refused_before_anything_is_paid_for(fanfold, folder, model, outputs, told):
    tasks = [REVIEW] if "in.csv" in outputs else [REVIEW, REVIEW | {"id": "again"}]
    fanfold.save("p.json", plan(*tasks))
    ended = fanfold(*RUN, *(f"--output={each}" for each in outputs.split()))
    assert (ended.code, model.count) == (2, 0) and told in ended.err
