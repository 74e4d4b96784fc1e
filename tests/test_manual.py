"""The manual's examples, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fanfold import App, limits
from fanfold.testing import Call
from tests.scripts import published
from tests.support import MAIN, ROOT, ask, plan, specialist, write_app

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("samples/*/README.md")]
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


def python(root, env, *arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | env | {"PATH": path}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


async def test_the_readmes_app_runs_its_plan(tmp_path, model):
    files = named_files("README.md") | {"writer.agent.md": specialist("writer")}
    [tasks] = blocks("README.md", "yaml")
    async with App(write(tmp_path, files), env=model.env) as app:
        status = await app.run(yaml.safe_load(tasks), ROWS["rows"])
    assert "Review two" in status["output"]["results"]["digest"]["text"]


@pytest.mark.parametrize(("number", "deliveries"), [(0, 1), (1, 2)])
async def test_the_example_plans_deliver(tmp_path, model, number, deliveries):
    model.script = lambda request: {"urgent": True}
    async with App(write_app(tmp_path), env=model.env) as app:
        status = await app.run(json.loads(blocks("docs/plans.md", "json")[number]), ROWS)
        assert (status["runtime_status"], len(published(app))) == ("Completed", deliveries)


async def test_the_example_of_groups_counts_and_sums_up(tmp_path, model):
    finding = {"category": "bug", "score": 8, "finding": "It leaks."}
    model.script = lambda request: finding if "Review" in request.prompt else request.prompt
    async with App(write_app(tmp_path), env=model.env) as app:
        [tasks] = blocks("docs/plans.md", "yaml")
        status = await app.run(yaml.safe_load(tasks), [{"path": "a.c", "text": "x"}])
    assert status["output"]["results"]["worst"] == [{"path": "a.c", "n": 1}]
    assert "a.c: It leaks." in status["output"]["results"]["themes"][0]["result"]["text"]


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


@pytest.mark.parametrize("name", ["docs/authoring.md", "docs/triggers.md"])
def test_the_example_triggers_load(tmp_path, name):
    triggers = [block for block in blocks(name, "yaml") if block.startswith("trigger:")]
    assert triggers
    for keys in triggers:
        saved = {"workflows/digest.json": json.dumps(plan(ask("a", "${input}")))}
        write_app(tmp_path, {"main.agent.md": MAIN.format(workflows="", keys=keys)} | saved)
        assert App(tmp_path).catalog.agents["main"].trigger.type in keys


async def test_the_models_pages_files_make_an_app_whose_tool_explains_a_mistake(tmp_path, model):
    calls = [Call("get_plan", customer="Ann"), Call("get_plan", customer="C-1")]
    model.script = lambda r: " ".join(r.tool_results) if r.tool_results else calls
    (write_app(tmp_path) / "writer.agent.md").unlink()
    async with App(write(tmp_path, named_files("docs/models.md")), env=model.env) as app:
        status = await app.run(plan(ask("a", "Go.", "writer")))
    assert "An id looks like C-1" in status["output"]["results"]["a"]["text"]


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


def test_every_limit_is_stated():
    stated = set(re.findall(r"`([A-Z_]+)` \|$", page("docs/limits.md"), re.MULTILINE))
    assert stated == {name for name in vars(limits) if name.isupper()} - {"MB"}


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
