from pathlib import Path

import pytest

from fanfold.testing import Error
from tests.forks import run_python
from tests.samples.test_pr_portfolio import stand_in
from tests.service.cli.shell import Shell


@pytest.fixture
def fanfold(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


def test_the_demo_runs_without_a_model_and_again_with_one_keeping_edits(fanfold, model):
    first = fanfold("demo", "--json")
    report = Path(first.json["report"])
    assert (first.code, "scripted stand-in" in first.err) == (0, True)
    assert "14 of 16 pull requests need action" in report.read_text(encoding="utf-8")

    demo = fanfold.folder / "fanfold-demo"
    (demo / "agents.config.yaml").write_text("model: m\nmodels: {m: {max_input_tokens: 4000}}")
    request = demo / "request.json"
    request.write_text(request.read_text().replace("Storefront team", "Edited"))
    model.script, fanfold.env = stand_in, fanfold.env | model.env
    second = fanfold("demo", "--size", "150", "--json")

    assert (second.code, "stand-in" in second.err) == (0, False)
    assert [each["code"] for each in second.json["missing"]] == ["github_unavailable"]
    assert sum("brief a team lead" in each.instructions for each in model.requests) > 2
    page = report.read_text(encoding="utf-8")
    assert "<h1>Edited" in page
    assert "1 could not be reviewed" in page
    assert all(f"#{number} " in page for number in range(101, 251))


@pytest.mark.slow
def test_the_demo_shows_why_a_configured_model_refuses_and_does_not_fall_back(fanfold, model):
    model.script, fanfold.env = lambda _: Error(401, "Incorrect API key"), fanfold.env | model.env
    ended = fanfold("demo")
    assert (ended.code, "Incorrect API key" in ended.err) == (1, True)
    assert not (fanfold.folder / "fanfold-demo" / "reports").exists()


def test_a_new_app_passes_its_own_test_and_init_overwrites_nothing(fanfold):
    assert fanfold("init", "new").code == 0
    app = fanfold.folder / "new"
    assert ".env" in (app / ".gitignore").read_text().split()
    tested = run_python("-m", "pytest", "-q", cwd=app, env=fanfold.env)
    assert tested.returncode == 0, tested.stdout

    refused = fanfold("run", "new/plan.yaml", "--input", "new/tickets.csv", "--app", "new")
    assert (refused.code, "provider_not_configured" in refused.err) == (2, True)
    (app / "plan.yaml").write_text("mine")
    assert fanfold("init", "new").code == 2
    assert (app / "plan.yaml").read_text() == "mine"
    assert "did you mean 'pr-portfolio'" in fanfold("init", "x", "--sample", "portfolio").err
