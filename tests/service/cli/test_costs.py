"""Reuse and costs, as a user meets them."""

import pytest

from fanfold.testing import Call, Reply
from tests.service.cli.shell import Shell
from tests.support import ask, call, plan, query, specialist, write_app

EACH = plan(ask("each", "${item}", for_each=[1, 2, 3]))
DIES_ONCE = """
    import os, pathlib
    from fanfold import tool

    @tool
    def step(number: int) -> str:
        "Take a step."
        if number == 3 and not (died := pathlib.Path("died")).exists():
            died.touch()
            os._exit(9)
        return "ok"
"""


@pytest.fixture
def fanfold(tmp_path, model):
    model.script = lambda request: Reply("a confidential answer", usage=(900_000, 100_000))
    with Shell(write_app(tmp_path), model.env) as shell:
        del shell.env["FANFOLD_REUSE"]
        shell.save("plan.json", EACH)
        yield shell


def test_the_terminal_says_what_was_saved_and_prune_leaves_no_trace(fanfold, model):
    assert "3,000,000 tokens, cost $0.7650\n" in fanfold("run", "plan.json").err
    again = fanfold("run", "plan.json", python=["-X", "importtime"])
    assert "cost $0.00; reused 3 of 3 replies, saving 3,000,000 tokens and $0.7650" in again.err
    assert " genai_prices" not in again.err and " openai\n" not in again.err
    assert (fanfold("run", "plan.json", "--fresh").code, model.count) == (0, 6)
    assert fanfold("prune", "--older-than", "PT0S").code == 0
    files = (fanfold.folder / ".fanfold").glob("fanfold.db*")
    assert b"confidential" not in b"".join(file.read_bytes() for file in files)


def test_an_unknown_cost_names_its_model(fanfold):
    write_app(fanfold.folder, {"analyst.agent.md": specialist("analyst", "model: homemade\n")})
    assert "cost unknown (no price for homemade)" in fanfold("run", "plan.json").err


def test_a_run_that_is_out_of_money_shows_the_command_that_continues_it(fanfold, model):
    model.script = lambda request: Reply("ok", usage=(100, 1000))
    priced = "model: m\nmodels: {m: {input_price: 0, output_price: 200}}"
    write_app(fanfold.folder, {"agents.config.yaml": priced}, max_cost=0.5, max_parallelism=1)
    stopped = fanfold("run", "plan.json")
    assert "may take $0.2000, of its $0.5000 (workflows.max_cost)" in stopped.err
    command = stopped.err.split("Continue: ")[1].split()[1:]
    assert (command[2:], fanfold(*command).code) == (["--max-cost", "1"], 0)


@pytest.mark.parametrize("store", ["sqlite", "azure"])
def test_a_crash_in_a_long_tool_loop_buys_nothing_twice(fanfold, model, store, request):
    def script(request):
        done = len(request.tool_results)
        return Call("step", number=done) if done < 5 else "done"

    if store == "azure":
        fanfold.env |= {"FANFOLD_STORE": store, "FANFOLD_STORE_NAME": str(fanfold.folder)}
        fanfold.env["AzureWebJobsStorage"] = request.getfixturevalue("azurite")
    model.script = script
    write_app(fanfold.folder, {"tools/step.py": DIES_ONCE})
    command = "run", fanfold.save("one.json", plan(ask("one", "Walk."))), "--key", "k"
    assert fanfold(*command).code == 9
    assert (fanfold(*command).json["usage"]["bought_replies"], model.count) == (6, 6)


def test_a_trial_shows_its_answers_and_says_what_it_is(fanfold):
    tried = fanfold("run", "plan.json", "--sample", "2")
    assert (tried.code, tried.err.count("a confidential answer")) == (0, 2)
    assert "Trial only" in tried.err and "about 3 calls, 3,000,000 tokens, $0.7650" in tried.err
    assert "Trial only" in fanfold("runs").out


def test_a_trial_says_what_it_guessed_and_that_the_whole_run_has_too_many_nodes(fanfold):
    # The nodes of the map that is not tried count, and so do those of the items that are skipped.
    few = {"ref": "${item}", "operator": "less_than", "value": 9}
    tasks = plan(
        ask("each", "${item}", for_each="${input}", when=few),
        call("send", "publish", {"text": "${item.result.text}"}, for_each="${each.result}"),
        query("top", "SELECT source FROM r LIMIT 5", r="${each.result}"),
        ask("report", "${top.result}"),
    )
    files = fanfold.save("big.json", tasks), "--input", fanfold.save("in.json", list(range(5000)))
    said = fanfold("run", *files, "--sample", "2").err
    assert "Its 10,002 nodes are over workflows.max_nodes (10,000)" in said
    assert "a guess at the size of top." in said


def test_a_trials_sample_replaces_no_file(fanfold, model):
    assert fanfold("run", "plan.json", "--output", "all.csv").code == 0
    whole = (fanfold.folder / "all.csv").read_bytes()
    trial = fanfold("run", "plan.json", "--sample", "1", "--output", "few.csv").json["workflow_id"]
    for command in (("run", "plan.json", "--sample", "1", "--output"), ("export", trial)):
        refused = fanfold(*command, "all.csv")
        assert (refused.code, "a trial's sample replaces no file" in refused.err) == (2, True)
    assert (fanfold.folder / "all.csv").read_bytes() == whole
