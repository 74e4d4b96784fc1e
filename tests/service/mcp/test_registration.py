import shutil
import subprocess
import sys
import threading
from typing import Never

import pytest
from agent_framework import Executor, WorkflowBuilder, WorkflowContext, executor, handler

from fanfold import App, Invalid, WorkflowMetadata
from fanfold.service.mcp.tools import Tools
from tests.support import write_app


@executor
async def upper(text: str, ctx: WorkflowContext[Never, str]):
    await ctx.yield_output(text.upper())


def shout(name="Shout"):
    return WorkflowBuilder(name=name, start_executor=upper).build()


async def test_a_client_is_not_told_where_a_broken_store_is(tmp_path):
    (tmp_path / ".fanfold").mkdir()
    (tmp_path / ".fanfold" / "fanfold.db").write_text("This is no database.")
    app = App(tmp_path, env={}, workflows=[shout()], enable_workflow_mcp_tool_trigger=True)
    async with app:
        tools = Tools(app)
        reply = await tools.call(tools.begin("Shout"), {"input": "hi"})
    assert reply.value["error"]["code"] == "internal_error"
    assert "fanfold.db" not in reply.text


async def test_the_constructor_exposes_workflows_in_an_empty_folder(tmp_path):
    app = App(tmp_path, env={}, workflows=[shout()], enable_workflow_mcp_tool_trigger=True)
    async with app:
        app.add_workflow(shout, name="Quiet")
        assert app.workflows["Quiet"].metadata == WorkflowMetadata(mcp_tool_enabled=False)
        tools = Tools(app)
        assert (await tools.call(tools.begin("Shout"), {"input": "hi"})).text == "HI"
        assert (await tools.call(tools.begin("Quiet"), {"input": "hi"})).failed
        assert (await app.run("Quiet", "hi"))["output"]["results"] == {"Quiet": "HI"}


def test_the_command_line_runs_a_workflow_of_a_folder_without_agents(site):
    shutil.rmtree(site.root / "agents")
    for name in ("main.agent.md", "function_app.py", "workflows/release_notes.yaml"):
        (site.root / name).unlink()
    site.write("title.json", '"Hello World"')
    command = [shutil.which("fanfold", path=f"{sys.prefix}/bin"), "run", "slugify", "--json"]
    done = subprocess.run([*command, "--input", "title.json"], cwd=site.root, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b'"hello-world"' in done.stdout


def test_an_app_without_framework_workflows_does_not_import_the_framework(tmp_path):
    write_app(tmp_path, {"workflows/helper.py": "import agent_framework"})
    code = (
        "import sys; from fanfold import App; from fanfold.service.mcp.tools import Tools;"
        "Tools(App()); assert 'agent_framework' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("SLUGIFY", "workflow_duplicate"),
        ("Release_notes", "workflow_duplicate"),
        ("cancel_workflow", "name_reserved"),
        ("two words", "workflow_name_invalid"),
        (None, "workflow_name_invalid"),
    ],
)
def test_a_name_must_be_given_usable_and_free(site, name, code):
    with pytest.raises(Invalid, match=code):
        App(site.root, env={}).add_workflow(shout(name), enable_mcp_tool_trigger=True)


def test_an_executor_that_cannot_be_copied_needs_a_factory(tmp_path):
    class Locked(Executor):
        def __init__(self):
            super().__init__("locked")
            self.lock = threading.Lock()

        @handler
        async def run(self, text: str, ctx: WorkflowContext): ...

    def build():
        return WorkflowBuilder(name="locked", start_executor=Locked()).build()

    with pytest.raises(TypeError, match="pass a function that builds"):
        App(tmp_path, env={}, workflows=[build()])
    assert list(App(tmp_path, env={}, workflows=[build]).workflows) == ["locked"]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def register(app):\n    app.add_workflow(7)", r"bad\.py:2: .*expected a built Workflow"),
        ("app.add_workflow(flow)", r"bad\.py:1: NameError"),
        ("def setup(app):\n    app.add_workflow(7)", r"bad\.py: .*def register\(app\)"),
    ],
)
def test_a_broken_workflow_file_stops_the_start_with_its_line(site, code, told):
    site.write("workflows/bad.py", code)
    with pytest.raises(Invalid, match=told):
        App(site.root, env={})
