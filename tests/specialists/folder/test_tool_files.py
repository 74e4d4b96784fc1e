import asyncio
import inspect
import sys
from datetime import date
from textwrap import dedent

import pytest
from pydantic import ValidationError

import fanfold
from fanfold import logs

HEAD = (
    "from azure_functions_agents import *; from pydantic import *; from typing import Annotated\n"
)


@pytest.fixture
def tools(folder):
    """Loads one tool file, whose own text starts on line 2, as chat and workflow tools."""

    def load(text, head=HEAD):
        folder.agent("main", "workflows: {enabled: true}")
        catalog = folder.write("tools/t.py", head + dedent(text).lstrip()).load()
        return {tool.name: tool for tool in catalog.agents["main"].tools}, catalog.workflow_tools

    return load


def call(tool, **arguments):
    positional, keywords = tool.handler.bind(arguments)
    result = tool.handler.function(*positional, **keywords)
    return asyncio.run(result) if inspect.iscoroutinefunction(tool.handler.function) else result


def test_a_function_is_for_chat_for_plans_for_both_or_for_neither(folder, tools):
    folder.write("tools/plain.py", 'def fetch(url):\n    """Fetch a page."""\n    return url')
    folder.write("tools/_skipped.py", "raise SystemExit")
    chat, workflow = tools("""
        @tool
        def chat_only(text: str): return text
        @workflow_tool(description="Logs.")
        def plans_only(args): return args
        @tool
        @workflow_tool
        def both(args: dict): return args["n"]
        @workflow_tool()
        @tool(name="reversed", description="Either order.")
        async def other_order(args: dict): return args["n"]
        def _helper(): ...
    """)
    assert set(chat) == {"fetch", "chat_only", "both", "reversed"}
    assert set(workflow) == {"plans_only", "both", "reversed"}
    assert chat["fetch"].description == "Fetch a page."
    assert workflow["reversed"].grant.description == "Either order."
    for name in ("both", "reversed"):
        assert call(chat[name], args={"n": 1}) == call(workflow[name], n=1) == 1


def test_a_public_helper_is_not_handed_to_the_model_and_check_says_so(folder, tools):
    chat, _ = tools("from os import getcwd\ndef archive(): ...\ndef delete_all(): ...")
    assert list(chat) == ["archive"]
    assert "put @tool" in folder.notices()["tools/t.py:4: delete_all"]
    chat, _ = tools("def archive(): ...\n@tool\ndef look(): ...")
    assert list(chat) == ["look"]


def test_a_signature_gives_the_schema_and_checks_the_arguments(tools):
    chat, _ = tools("""
        from datetime import date
        @tool
        def find(json, /, day: Annotated[date, "When"], _id: int = Field(3, gt=0), *, top=2):
            return json, day, _id, top
    """)
    schema = chat["find"].parameters
    assert schema["required"] == ["json", "day"]
    assert schema["properties"]["json"]["type"] == "string"
    assert schema["properties"]["day"]["description"] == "When"
    assert call(chat["find"], json="j", day="2030-01-02") == ("j", date(2030, 1, 2), 3, 2)
    for wrong in ({"_id": 0}, {"tpo": 1}, {"day": "soon"}):
        with pytest.raises(ValidationError, match=next(iter(wrong))):
            call(chat["find"], **{"json": "j", "day": "2030-01-02"} | wrong)


@pytest.mark.parametrize(
    "declaration",
    ["def f(params: P)", "@tool\ndef f(params: P)", "@tool(schema=P)\nasync def f(params)"],
)
def test_a_pydantic_parameter_shows_its_fields_and_gets_an_instance(tools, declaration):
    chat, _ = tools(f"class P(BaseModel):\n    n: int\n{declaration}: return params.n")
    assert list(chat["f"].parameters["properties"]) == ["n"]
    assert call(chat["f"], n="4") == call(chat["f"], params={"n": 4}) == 4


def test_a_workflow_tool_has_typed_arguments_and_its_own_policy(folder, tools):
    _, workflow = tools("""
        class P(BaseModel):
            n: int
        backoff = WorkflowRetryBackoff(initial="PT1S", multiplier=2.0, max="PT3S")
        @workflow_tool(timeout="PT5S", retry=WorkflowRetryPolicy(max_attempts=4, backoff=backoff))
        async def typed(params: P): return params.n
        @workflow_tool(public=False)
        def private(args): ...
        @workflow_tool
        def costly(args): ...
    """)
    grant = workflow["typed"].grant
    assert (grant.timeout, grant.retry.delays) == ("PT5S", (1, 2, 3))
    assert grant.parameters["required"] == ["n"]
    assert call(workflow["typed"], n=4) == 4
    folder.agent("main", "tools: false\nworkflows: {enabled: true, exclude: [costly]}")
    assert dict(folder.main().policy.tools).keys() == {"typed"}


def test_postponed_annotations_dataclasses_and_other_decorators_work(tools):
    chat, workflow = tools(
        """
        import dataclasses, functools
        @dataclasses.dataclass
        class Point:
            x: int
        def _doubled(f):
            return functools.wraps(f)(lambda *a, **k: 2 * f(*a, **k))
        @tool
        def first(point: Point) -> OnlyForTypeCheckers: return point.x
        @_doubled
        @workflow_tool
        def second(args: OnlyForTypeCheckers): return args["x"]
        """,
        head="from __future__ import annotations\n" + HEAD,
    )
    assert call(chat["first"], point={"x": 1}) == 1
    assert call(workflow["second"], x=2) == 4


def test_agent_frameworks_tools_and_named_callables_are_tools(tools):
    chat, workflow = tools("""
        import agent_framework as af
        @af.tool(name="sum", approval_mode="always_require")
        async def add(a: int, b: int = 2): return a + b
        @workflow_tool
        @af.tool
        def outer(args: dict): return args
        @af.tool
        @workflow_tool
        def inner(args: dict): return args
        class _Echo:
            name, description = "echo", "Echoes."
            async def __call__(self, text: str): return text
        instance = _Echo()
    """)
    assert (call(chat["sum"], a=1), chat["sum"].needs_approval) == (3, True)
    assert call(chat["echo"], text="hi") == "hi"
    for name in ("outer", "inner"):
        assert call(chat[name], args={"x": 1}) == call(workflow[name], x=1) == {"x": 1}


@pytest.mark.parametrize(
    ("declaration", "reason"),
    [
        ("def start_workflow(args)", "reserved"),
        ("def z(a, b)", "one argument"),
        ("def z()", "one argument"),
        ("def z(name: str)", "is a str"),
        ("@tool(name='good')\ndef z(args)", "has this name"),
        ("@tool(approval_mode='always_require')\ndef z(args)", "without the approval"),
    ],
)
def test_an_unusable_workflow_tool_is_skipped_with_a_notice(folder, tools, declaration, reason):
    _, workflow = tools(f"@workflow_tool\ndef good(args): 1\n@workflow_tool\n{declaration}: 2")
    assert list(workflow) == ["good"]
    assert any(reason in message for message in folder.notices().values())


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("def f(:", "2", "SyntaxError"),
        ("\nimport not_installed", "3", "install it"),
        ("raise SystemExit(3)", "2", "SystemExit"),
        ("@workflow_tool(retries=3)\ndef f(args): ...", "2", "retries"),
        ("@workflow_tool(timeout=30)\ndef f(args): ...", "2", "PT30S"),
        ("@tool('named')\ndef f(): ...", "2", "name=..."),
        ("@tool\ndef größe(): ...", "2: größe", "ASCII"),
        ("class C: ...\ndef f(c: C): ...", "3: f", "cannot describe"),
        ("@tool\ndef f(): ...\n@tool(name='f')\ndef g(): ...", "4: f", "tools/t.py:2"),
        ("def start_workflow(): ...", "2: start_workflow", "built-in tool"),
    ],
)
def test_a_broken_tool_file_stops_the_start_at_its_line(folder, text, place, words):
    folder.agent("main", "workflows: {enabled: true}").write("tools/t.py", HEAD + text)
    ((found, message),) = folder.problems().items()
    assert found == f"tools/t.py:{place}"
    assert words in message


def test_two_apps_keep_their_own_modules_even_when_a_tool_imports_late(new_folder):
    path, apps = list(sys.path), []
    for name in ("one", "two"):
        app = new_folder().write("tools/_early.py", f"NAME = {name!r}")
        app.write("tools/_late.py", "from _early import NAME")
        app.write("lib/deep.py", "from tools._early import NAME")
        app.write(
            "tools/who.py",
            """
            import _early
            def who():
                import lib.deep
                from _late import NAME
                from azure_functions_agents import current_workflow_task_context
                return _early.NAME, NAME, lib.deep.NAME, current_workflow_task_context()
            """,
        )
        apps.append(app.main())
    assert [call(app.tools[0]) for app in apps] == [(*[name] * 3, None) for name in ("one", "two")]
    assert sys.path == path
    assert not {"azure_functions_agents", "_early", "who"} & sys.modules.keys()


def test_a_file_named_like_a_library_does_not_hide_it(folder):
    folder.write("tools/calendar.py", "import calendar\ndef leap(): return calendar.isleap(2028)")
    folder.write("tools/yaml.py", "import yaml\ndef parse(): return yaml.safe_load('1')")
    folder.write("jinja2/notes.txt", "").write("tools/z.py", "from jinja2 import Template")
    assert [call(tool) for tool in folder.main().tools] == [True, 1]


def test_a_tool_imported_by_a_sibling_is_still_one_tool(folder):
    folder.write("tools/a.py", "from b import shared, plain")
    folder.write("tools/b.py", HEAD + "@tool\ndef shared(): ...\ndef plain(): ...")
    assert [tool.name for tool in folder.main().tools] == ["shared"]


def test_what_a_tool_logs_reaches_its_node_and_what_it_prints_at_import_spares_stdout(
    tools, capsys
):
    chat, _ = tools("""
        import logging
        print("loading")
        _named = logging.getLogger("billing-sample")
        def speak():
            logging.getLogger(__name__).info("own")
            _named.info("named")
    """)
    entries = []
    logs.capture()
    with logs.correlated(entries.append, node_id="n"):
        call(chat["speak"])
    assert [(entry["event"], entry["node_id"]) for entry in entries] == [
        ("own", "n"),
        ("named", "n"),
    ]
    assert capsys.readouterr().out == ""


def test_a_tools_error_has_a_stable_code_and_a_bounded_message():
    error = fanfold.WorkflowRetryableError("busy", "try\nagain " + "x" * 500)
    assert (error.error_code, error.message[:9], len(str(error))) == ("busy", "try again", 256)
    for code in ("workflow_ours", "Busy", ""):
        with pytest.raises(ValueError, match="error_code"):
            fanfold.WorkflowTerminalError(code, "message")
