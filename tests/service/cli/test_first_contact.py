"""What a new user meets first says what matters, and once."""

import re
import shlex

from tests.support import ask, plan, query, write_app

AZURE = {"function_app.py", "host.json", "requirements.txt", ".funcignore"}
EACH = ask("each", "${item}", for_each="${input}")


def test_checking_a_plan_starts_with_the_plan(fanfold):
    assert fanfold("check", fanfold.save("plan.json", plan(EACH))).out.startswith("Plan\n")


def test_init_brings_azures_files_only_when_asked_and_keeps_the_app(fanfold):
    def names():
        return {each.name for each in app.iterdir()}

    app = fanfold.folder / "new"
    fanfold("init", str(app))
    (app / "plan.yaml").write_text("edited")
    before = names()
    assert fanfold("init", str(app), "--azure").code == 0
    assert (names() - before, (app / "plan.yaml").read_text()) == (AZURE, "edited")
    assert "already has" in fanfold("init", str(app), "--azure").err


def test_an_added_query_does_not_take_over_the_file_of_the_answers(fanfold):
    words = "--input", fanfold.save("rows.json", ["a", "b"]), "--output", "table.csv"
    fanfold("run", fanfold.save("plan.json", plan(EACH)), *words)
    table = (fanfold.folder / "table.csv").read_bytes()
    counted = plan(EACH, query("n", "SELECT count(*) FROM r", r="${each.result}"))
    refused = fanfold("run", fanfold.save("plan.json", counted), *words)
    assert "--output each=table.csv or --output n=table.csv" in refused.err
    assert (refused.code, (fanfold.folder / "table.csv").read_bytes()) == (2, table)


def test_one_command_raises_every_budget_that_a_larger_input_needs(fanfold, model):
    write_app(fanfold.folder, max_nodes=5, max_tokens=600)
    rows = fanfold.save("rows.json", [f"row {n} " * 40 for n in range(50)])
    stopped = fanfold("run", fanfold.save("plan.json", plan(EACH)), "--input", rows)
    assert "raise max_nodes to 56 and max_tokens to 112,000" in stopped.err
    assert model.count == 0
    command = re.search(r"Continue: fanfold (.*)", stopped.err)[1]
    assert (fanfold(*shlex.split(command)).code, model.count) == (0, 50)
