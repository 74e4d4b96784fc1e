import asyncio
import subprocess
import sys

import pytest

from fanfold.specialists.authoring import WorkflowTaskContext, task_context

TOOLS = """
    import asyncio, dataclasses, datetime, threading
    from pydantic import BaseModel
    from fanfold.specialists.authoring import *

    class Day(BaseModel):
        day: datetime.date
        score: float = 0

    @dataclasses.dataclass
    class Pair:
        left: Day
        right: tuple

    ERRORS = {
        "retry": WorkflowRetryableError("upstream_busy", "secret detail"),
        "stop": WorkflowTerminalError("not_allowed", "secret detail"),
        "timeout": TimeoutError("secret detail"),
        "exit": SystemExit("secret detail"),
        "iteration": StopIteration("secret detail"),
        "cancelled": asyncio.CancelledError("secret detail"),
    }
    cycle = []
    cycle.append(cycle)
    nan = float("nan")
    ODD = [nan, {1, 2}, b"bytes", object(), cycle, Day(day="2020-01-01", score=nan)]

    @workflow_tool
    async def typed(args: Day):
        return Pair(args, (1, 2))

    @workflow_tool
    def fail(args):
        raise ERRORS[args["how"]]

    @workflow_tool
    def odd(args):
        return ODD[args["n"]]

    @workflow_tool
    def hang(args):
        threading.Event().wait(args["seconds"])

    @workflow_tool
    def key(args):
        return current_workflow_task_context().idempotency_key
"""


async def test_typed_arguments_go_in_and_plain_json_comes_out(rig):
    app = rig(tools=TOOLS)
    result = await app.call("typed", {"day": "2020-01-02"})
    assert result == {"left": {"day": "2020-01-02", "score": 0}, "right": [1, 2]}
    assert app.logged("tool_call")[0]["tool"] == "typed"
    failure = await app.failure(app.call("typed", {"day": "soon"}))
    assert failure.code == "workflow_task_arguments_invalid"
    assert "args.day" in app.logs[-1]["error"]


@pytest.mark.parametrize(
    ("how", "code", "severity"),
    [
        ("retry", "upstream_busy", "transient"),
        ("stop", "not_allowed", "terminal"),
        *[
            (how, "workflow_task_execution_unknown", "terminal")
            for how in ("timeout", "exit", "iteration", "cancelled")
        ],
    ],
)
async def test_an_error_gives_a_code_and_its_words_go_only_to_the_logs(rig, how, code, severity):
    app = rig(tools=TOOLS)
    failure = await app.failure(app.call("fail", {"how": how}))
    assert (failure.code, failure.severity) == (code, severity)
    assert "secret" not in str(failure)
    assert "secret detail" in str(app.logs)


@pytest.mark.parametrize("n", range(6))
async def test_a_result_that_is_not_json_breaks_the_contract(rig, n):
    app = rig(tools=TOOLS)
    failure = await app.failure(app.call("odd", {"n": n}))
    assert (failure.code, failure.severity) == ("workflow_task_handler_contract", "fatal")


async def test_hung_tools_time_out_and_hold_up_no_other(rig):
    app = rig(tools=TOOLS)
    hung = (app.failure(app.call("hang", {"seconds": 20}, timeout=0.05)) for _ in range(50))
    assert {failure.code for failure in await asyncio.gather(*hung)} == {"workflow_task_timeout"}
    task_context.set(WorkflowTaskContext("run", "task", "task[0]", 1, "the-key"))
    assert await app.call("key", timeout=5) == "the-key"


async def test_tools_need_no_model_stack_and_a_hung_one_does_not_hold_up_exit(rig):
    program = """
import asyncio, sys
from fanfold.specialists.folder.loading import load
from fanfold.specialists.runner import Failure, Runner

runner = Runner(load(sys.argv[1], {}))
try:
    asyncio.run(runner.call(runner.catalog.workflow_tools["hang"], {"seconds": None}, timeout=0.05))
except Failure:
    import fanfold.testing
    print(sys.modules.keys() & {"openai", "agent_framework", "mcp"})
"""
    command = [sys.executable, "-c", program, rig(tools=TOOLS).runner.catalog.root]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == "set()"


async def test_half_of_a_surrogate_pair_does_not_cost_a_tools_result(rig):
    tools = (
        "from fanfold import workflow_tool\n@workflow_tool\ndef half(args): return ['a \\ud83d']"
    )
    assert await rig(tools=tools).call("half") == ["a \ufffd"]
