"""The manual's program: as a script, under mypy, in a Jupyter kernel, and killed."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from fanfold import App
from tests.forks import start_python
from tests.scripts import holding, prompts
from tests.service.cli.shell import Shell, wait_for
from tests.support import MAIN, ROOT, write_app
from tests.test_manual import blocks, python

PROGRAM = blocks("docs/python.md", "python")[0]
# None of their types is in the program, and reading them would be most of mypy's work.
UNREAD = """agent_framework aiohttp anthropic azure duckdb durabletask fastapi google IPython mcp
    openai opentelemetry psycopg rich temporalio uvicorn"""
MYPY = f"""[mypy]
[mypy-{",".join(f"{name}.*" for name in UNREAD.split())}]
follow_imports = skip
follow_imports_for_stubs = true
"""


@pytest.fixture
def folder(tmp_path, model):
    def script(request):
        if "Route" not in request.instructions:
            return f"{request.prompt.count('problem')} to do"
        return {"team": "billing" if "charged" in request.prompt else "other", "problem": "x"}

    model.script = script
    (tmp_path / "tickets.csv").write_text("id,text\n1,I was charged\n2,Hello\n3,charged again\n")
    return tmp_path


@pytest.mark.slow
def test_the_manuals_program_runs_and_its_runs_are_listed(folder, model):
    assert len(PROGRAM.splitlines()) <= 15
    printed = python(folder, model.env, "-c", PROGRAM)
    assert {"billing 2 to do", "other 1 to do"} < set(printed.splitlines())
    assert "I was charged  billing" in printed
    with Shell(folder) as fanfold:
        assert len(fanfold("runs", "--json").json["workflows"]) == 2


@pytest.mark.slow
def test_strict_mypy_infers_the_rows_type(folder):
    more = """
reveal_type((rows[0].result, briefing.result))
reveal_type(rows[0].source)
reveal_type(app.map(triage, app.map(writer, [1])).all()[0])
reveal_type(fanfold.Specialist("a", output=typing.Literal["x", "y"]))
reveal_type(fanfold.Specialist("a", output=Verdict | None))
fanfold.Specialsit  # type: ignore[attr-defined]
"""
    (folder / "program.py").write_text(PROGRAM + more)
    (folder / "mypy.ini").write_text(MYPY)
    cache = f"--cache-dir={ROOT}/.mypy_cache/program"
    said = python(folder, {}, "-m", "mypy", "--strict", cache, "program.py")
    assert re.findall('type is "(.*)"', re.sub(r"\w+\.(?=\w)", "", said)) == [
        "tuple[Verdict | None, str | None]",
        "dict[str, Any]",
        "Row[int, Verdict]",
        "Specialist[Literal['x'] | Literal['y']]",
        "Specialist[Verdict | None]",
    ]


@pytest.mark.slow
def test_a_notebook_shows_progress_and_may_await_too(folder, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    cells = [
        PROGRAM,
        "app = fanfold.App(specialists=[writer]); app.map(writer, ['problem']).one()",
        "[row.result async for row in app.map(writer, ['a'])], len(await app.runs())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    first, second, third = (str(cell.outputs) for cell in notebook.cells)
    assert "3/3 completed" in first and "billing 2 to do" in first
    assert "1 to do" in second and "(['0 to do'], 4)" in third


@pytest.mark.parametrize(
    ("reuse", "edit", "calls", "endings"),
    [
        ("true", "", 102, ["Completed", "Suspended"]),
        ("false", "", 102, ["Completed", "Suspended"]),
        ("false", ", instructions='Edited.'", 142, ["Completed", "Suspended"]),
    ],
)
def test_a_killed_script_buys_only_what_was_in_flight(tmp_path, model, reuse, edit, calls, endings):
    model.script = holding(held := {"40", "41"})
    program = """if True:
        import fanfold
        echo = fanfold.Specialist("echo")
        with fanfold.App(specialists=[echo]) as app:
            print(len(app.map(echo, map(str, range(100)), max_parallelism=2).all()))
    """
    env = model.env | {"FANFOLD_REUSE": reuse}
    with Shell(tmp_path, env) as fanfold:
        with start_python("-c", program, cwd=tmp_path, env=fanfold.env) as run:
            wait_for(lambda: held <= set(prompts(model)))
            run.kill()
        [killed] = fanfold("runs", "--json").json["workflows"]
        assert "run that program again" in fanfold("resume", killed["workflow_id"]).err
        held.clear()
        again = program.replace('"echo"', '"echo"' + edit)
        assert (python(tmp_path, env, "-c", again), model.count) == ("100\n", calls)
        runs = fanfold("runs", "--json").json["workflows"]
    assert [run["runtime_status"] for run in runs] == endings


async def test_a_server_does_not_go_on_with_a_killed_scripts_run(tmp_path, model):
    model.script = holding({"a"})
    write_app(tmp_path, {"main.agent.md": MAIN.format(workflows="", keys="")})
    program = "import fanfold; fanfold.App('.').map('outsider', ['a']).all()"
    with start_python("-c", program, cwd=tmp_path, env=os.environ | model.env) as run:
        wait_for(lambda: model.count)
        run.kill()
    async with App(tmp_path, env=model.env) as server:
        await server.recover()
        assert [run["runtime_status"] for run in await server.runs()] == ["Suspended"]


def test_a_script_that_ends_in_mid_loop_suspends_its_run(tmp_path, model):
    model.script = holding({"b"})
    program = """if True:
        import fanfold
        app = fanfold.App(specialists=[fanfold.Specialist("echo")])
        rows = iter(app.map("echo", ["a", "b"]))
        print(next(rows).result)
    """
    assert python(tmp_path, model.env, "-c", program) == "a\n"
    with Shell(tmp_path) as fanfold:
        assert fanfold("runs", "--json").json["workflows"][0]["runtime_status"] == "Suspended"
