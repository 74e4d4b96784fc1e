"""Which event loop an app lives on, and how it ends."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanfold import App, Specialist
from fanfold.testing import Call
from tests.test_manual import python

ECHO = Specialist("echo")


@pytest.fixture
def app(tmp_path, model):
    model.script = lambda request: request.prompt
    return App(tmp_path, specialists=[ECHO], env=model.env)


async def said(app, text):
    return (await app.map(ECHO, [text])).one()


async def test_a_blocking_call_in_async_with_is_refused(app):
    async with app:
        with pytest.raises(RuntimeError, match="use await"):
            app.map(ECHO, [1]).all()


def test_a_blocking_call_in_an_async_tool_is_refused(tmp_path, model):
    async def ask() -> str:
        """Ask another specialist."""
        with pytest.raises(RuntimeError, match="use await"):
            app.map(ECHO, ["x"]).one()
        return await said(app, "inner")

    model.script = lambda r: (r.tool_results or [Call("ask") if r.tools else r.prompt])[0]
    clerk = Specialist("clerk", tools=[ask])
    with App(tmp_path, specialists=[ECHO, clerk], env=model.env) as app:
        assert app.map(clerk, ["go"]).one() == "inner"


def test_several_threads_may_be_the_first_to_use_it(app):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda text: app.map(ECHO, [text]).one(), "abcd")) == list("abcd")
    asyncio.run(app.close())


def test_with_serves_any_loop_and_then_closes(app):
    async def events(run):
        return [entry["event"] async for entry in app.logs(run["workflow_id"])]

    with app:
        assert [asyncio.run(said(app, text)) for text in "ab"] == ["a", "b"]
        assert "run_started" in asyncio.run(events(app.sync(app.runs())[0]))
    with pytest.raises(RuntimeError, match="is closed"):
        app.map(ECHO, ["c"]).all()
    with pytest.raises(RuntimeError, match="is closed"):
        asyncio.run(said(app, "c"))


def test_an_app_that_outlives_its_loop_says_so(tmp_path, model):
    program = """if True:
        import asyncio, fanfold
        app = fanfold.App(specialists=[fanfold.Specialist("echo")])
        asyncio.run(app.runs())
        try:
            asyncio.run(app.runs())
        except RuntimeError as error:
            print(error)
    """
    assert "use `async with App(...)` inside each" in python(tmp_path, model.env, "-c", program)
