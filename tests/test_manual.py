"""The manual's examples, run as they are written."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fanfold import App, limits
from tests.forks import run_python
from tests.scripts import published
from tests.service.cli.shell import Shell
from tests.support import MAIN, ROOT, ask, plan, write_app

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("samples/*/README.md")]
ROWS = {"rows": [{"url": "one"}, {"url": "two"}]}


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def named_files(name):
    """The examples that are introduced by a file's name."""
    pattern = r"`([\w./-]+\.\w+)`(?:, [^:\n]*)?:\n\n```\w+\n(.*?)^```"
    return dict(re.findall(pattern, page(name), re.MULTILINE | re.DOTALL))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def on_path(env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | env | {"PATH": path}


def python(root, env, *arguments):
    done = run_python(*arguments, cwd=root, env=on_path(env))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_goes_as_written(tmp_path):
    _install, init, _with_a_key, stand_in, *steps = blocks("docs/tutorial.md", "sh")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        stand_in = stand_in.replace("8765", str(probe.getsockname()[1]))
    script = "\n".join(["set -e", init, stand_in, "trap 'kill %1' EXIT", *steps])
    script = script.replace(" ID", " $(fanfold runs | awk 'NR == 2 {print $1}')")
    how = {"cwd": tmp_path, "env": on_path({}), "capture_output": True, "text": True}
    done = subprocess.run(["bash", "-c", script], input="y\nq\n", **how)
    assert done.returncode == 0, done.stderr
    assert "1 of 1 checked" in done.stdout
    assert "reused 200 of 202 replies" in done.stderr

    said = (
        done.stderr
        + done.stdout
        + (tmp_path / "tickets" / "table.csv").read_text(encoding="utf-8-sig")
    )
    for line in "".join(blocks("docs/tutorial.md", "text")).splitlines():
        # Prices and the projected time vary.
        assert re.search(re.sub(r"\\\$[\d\\.]+(,\\ 1\\ s)?", ".*", re.escape(line)), said), said
    assert "T-21 (now)" in (tmp_path / "tickets" / "briefing.md").read_text()


async def test_the_readmes_plan_runs(tmp_path, model):
    [tasks] = blocks("README.md", "yaml")
    async with App(write_app(tmp_path), env=model.env) as app:
        status = await app.run(yaml.safe_load(tasks), ROWS["rows"])
    assert "Review two" in status["output"]["results"]["digest"]["text"]


async def test_the_example_plan_delivers(tmp_path, model):
    [tasks] = blocks("docs/plans.md", "json")
    async with App(write_app(tmp_path), env=model.env) as app:
        status = await app.run(json.loads(tasks), ROWS)
        assert (status["runtime_status"], len(published(app))) == ("Completed", 1)


async def test_the_example_of_groups_counts_and_sums_up(tmp_path, model):
    finding = {"category": "bug", "score": 8, "finding": "It leaks."}
    model.script = lambda request: finding if "Review" in request.prompt else request.prompt
    async with App(write_app(tmp_path), env=model.env) as app:
        when, tasks = map(yaml.safe_load, blocks("docs/plans.md", "yaml"))
        tasks["tasks"].append(ask("fix", "${item.source.path}", for_each="${review.result}") | when)
        status = await app.run(tasks, [{"path": "a.c", "text": "x"}])
    assert status["output"]["results"]["fix"][0]["status"] == "completed"
    assert status["output"]["results"]["worst"] == [{"path": "a.c", "n": 1}]
    assert "a.c: It leaks." in status["output"]["results"]["themes"][0]["result"]["text"]


def test_the_example_of_rounds_makes_the_calls_that_check_allows(tmp_path, model):
    def script(request):
        if "Is it polite" in request.prompt:
            return {"ok": True, "feedback": ""}
        more = request.prompt.endswith("[]")
        return "Thanks." if "writer" in request.instructions else {"urgent": True, "more": more}

    model.script, [tasks] = script, blocks("docs/rounds.md", "yaml")
    with Shell(write(write_app(tmp_path), {"plan.yaml": tasks}), model.env) as fanfold:
        words = "plan.yaml", "--input", fanfold.save("rows.json", ["one", "two"])
        promised = {t["id"]: t["calls"] for t in fanfold("check", *words, "--json").json["plan"]}
        assert fanfold("run", *words, "--output", "label=t.csv").code == 0
    assert {name: calls and tuple(calls.values()) for name, calls in promised.items()} == {
        "label": (4, 6),
        "reply": (4, 12),
        "find": (1, 5),
        "hunt": None,
    }
    assert model.count == 4 + 4 + 2
    assert "votes_for,votes_asked" in (tmp_path / "t.csv").read_text()


async def test_the_recipe_for_themes_shows_the_share_that_fits_none(tmp_path, model):
    def script(request):
        fits = "sign in" in request.prompt
        return (
            {"names": ["access"]}
            if "Name the" in request.prompt
            else {"theme": "access", "fits": fits}
        )

    model.script, [tasks, _] = script, blocks("docs/recipes.md", "yaml")
    rows = [{"text": text} for text in ("I cannot sign in", "Hello", "No sign in", "To sign in")]
    async with App(
        shutil.copytree(ROOT / "samples/starter", tmp_path / "app"), env=model.env
    ) as app:
        status = await app.run(yaml.safe_load(tasks), rows)
    assert status["output"]["results"]["counts"] == [
        {"theme": "access", "tickets": 3, "percent": 75},
        {"theme": "(none fits)", "tickets": 1, "percent": 25},
    ]


def test_the_python_example_prints_the_answer(tmp_path, model):
    program = blocks("docs/python.md", "python")[1]
    assert python(write_app(tmp_path), model.env, "-c", program) == "re: Say hello\n"


async def test_the_authoring_pages_files_make_an_app_that_publishes(tmp_path, model, monkeypatch):
    files = named_files("docs/authoring.md")
    # Its MCP server is somebody else's, so the folder is loaded with it and run without.
    App(
        write(tmp_path, files),
        env=model.env | {"DOCS_URL": "https://docs.invalid", "DOCS_TOKEN": "t"},
    )
    analyst = files["agents/analyst.agent.md"].replace("{allow: [docs]}", "false")
    monkeypatch.chdir(tmp_path)
    async with App(write(tmp_path, {"agents/analyst.agent.md": analyst}), env=model.env) as app:
        status = await app.run("digest", [7, 8])
    assert status["output"]["results"]["publish"] == {"published": 2}


def test_the_example_triggers_load(tmp_path):
    triggers = blocks("docs/triggers.md", "yaml")
    assert triggers
    for keys in triggers:
        saved = {"workflows/digest.json": json.dumps(plan(ask("a", "${input}")))}
        write_app(tmp_path, {"main.agent.md": MAIN.format(workflows="", keys=keys)} | saved)
        assert App(tmp_path).catalog.agents["main"].trigger.type in keys


async def test_the_models_pages_files_give_the_writer_its_own_model(tmp_path, model):
    (write_app(tmp_path) / "writer.agent.md").unlink()
    async with App(write(tmp_path, named_files("docs/models.md")), env=model.env) as app:
        await app.run(plan(ask("a", "Go.", "writer")))
    [request] = model.requests
    assert (request.body["model"], request.body["max_tokens"]) == ("claude-sonnet-5-6", 4000)


@pytest.mark.slow
def test_the_example_test_passes(tmp_path):
    files = {
        "test_app.py": blocks("docs/testing.md", "python")[0],
        "plan.json": json.dumps(plan(ask("review", "Review 7."))),
        "tools/pulls.py": 'def get_pull_request(number: int):\n    return f"#{number}"\n',
    }
    assert "1 passed" in python(write_app(tmp_path, files), {}, "-m", "pytest")


def test_the_example_test_of_an_approval_passes(tmp_path):
    approval = {"id": "ok", "type": "approval", "prompt": "${sum.result.text}"}
    files = {
        "test_app.py": blocks("docs/testing.md", "python")[1],
        "approved.yaml": json.dumps(plan(ask("sum", "${input}"), approval)),
        "tickets.csv": "text\nHelp\n",
    }
    assert "1 passed" in python(write_app(tmp_path, files), {}, "-m", "pytest")


async def test_the_example_python_workflow_runs(tmp_path):
    async with App(write(tmp_path, named_files("docs/mcp.md"))) as app:
        assert (await app.run("shout", "hi"))["output"]["results"] == {"shout": "HI"}


def test_the_stated_limits_are_the_real_ones():
    names = """PLAN_TASKS PLAN_QUERIES VOTES ROUNDS CHAIN PLAN_BYTES SCHEMA_BYTES DEPTH INPUT_BYTES
        RESULT_BYTES FOLDER_FILES TABLE_COLUMNS SANDBOX_BYTES SANDBOX_SECONDS PACK IMAGES
        MODEL_ROUNDS OPEN_REQUESTS ATTEMPT_SECONDS UNPACKED_BYTES SHEET_CELLS APP_FILE_BYTES
        DURABLE_GRAPH_BYTES ACTIVE_RUNS PROMPT_BYTES MESSAGE_BYTES REQUESTS_PER_SECOND"""
    units = {"KB": 1024, "MB": limits.MB}
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \|$", page("docs/limits.md"), re.MULTILINE)
    stated = [int(number.replace(",", "")) * units.get(unit, 1) for number, unit in rows]
    assert stated == [getattr(limits, name) for name in names.split()]


def test_every_link_leads_somewhere():
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    broken = []
    for source in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page(source)):
            target = source.parent / path if path else source
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{source.name}: {path}#{anchor}")
    assert broken == []
