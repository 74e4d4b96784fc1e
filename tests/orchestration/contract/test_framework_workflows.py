"""Agent-framework workflows, found in `workflows/` as a server or a worker finds them."""

import asyncio

import pytest

from fanfold import Conflict, Invalid
from fanfold.testing import Call, Reply
from tests.orchestration.python_workflows.flows import agents, asked, flow, result, steps
from tests.support import until

REVIEW = """
@dataclass
class Draft:
    text: str

class Verdict(BaseModel):
    stars: int

    @field_validator("stars")
    @classmethod
    def odd(cls, stars):
        if stars % 2 == 0:
            raise ValueError("must be odd")
        return stars

@executor
async def write(topic: str, ctx: WorkflowContext[Draft, str]):
    mark("write")
    await ctx.yield_output("drafted")
    await ctx.send_message(Draft(f"on {topic}"))

class Review(Executor):
    @handler
    async def ask(self, draft: Draft, ctx: WorkflowContext):
        await ctx.request_info(draft, Verdict, request_id="same")

    @response_handler
    async def hear(self, draft: Draft, verdict: Verdict, ctx: WorkflowContext[Never, dict]):
        if verdict.stars == 1:
            await self.ask(Draft(draft.text + ", again"), ctx)
        else:
            await ctx.yield_output({"text": draft.text, "stars": verdict.stars})
"""
REVIEWED = ["drafted", {"text": "on cats", "stars": 5}]


@pytest.mark.parametrize("source", ["chain(tally)", "lambda: chain(tally)"])
async def test_concurrent_runs_share_no_executor(open_app, source):
    code = """
class Tally(Executor):
    def __init__(self):
        super().__init__("tally")
        self.seen = []

    @handler
    async def add(self, word: str, ctx: WorkflowContext[Never, list]):
        self.seen.append(word)
        mark(word)
        while len((ROOT / "steps").read_text().split()) < 4:
            await asyncio.sleep(0.01)
        await ctx.yield_output(self.seen)

tally = Tally()
"""
    app = await open_app(flow(code, source))
    runs = [await app.start("flow", word) for word in "abcd"]
    assert [await result(app, run) for run in runs] == [["a"], ["b"], ["c"], ["d"]]


async def test_input_becomes_the_first_executors_type_or_nothing_runs(open_app):
    code = """
class Order(BaseModel):
    count: int

@executor
async def double(order: Order, ctx: WorkflowContext[Never, Order]):
    await ctx.yield_output(Order(count=order.count * 2))
"""
    app = await open_app(flow(code, "chain(double)"))
    with pytest.raises(Invalid, match=r"input\.count"):
        await app.start("flow", {"count": "many"})
    assert await app.runs() == []
    for input in ({"count": 2}, '{"count": 2}'):
        assert await result(app, await app.start("flow", input)) == {"count": 4}


@pytest.mark.parametrize(
    "source",
    [
        'chain(write, Review("review"))',
        'chain(write, WorkflowExecutor(chain(Review("review"), name="inner"), "inner",'
        " allow_direct_output=True, propagate_request=True))",
    ],
    ids=["flat", "nested"],
)
@pytest.mark.durability
async def test_a_request_survives_a_restart_and_nothing_before_it_runs_again(open_app, source):
    files = flow(REVIEW, source)
    first = await open_app(files)
    run = await first.start("flow", "cats")
    [request] = await asked(first, run)
    assert request.prompt == '{"text": "on cats"}'
    await first.close()

    app = await open_app(files)
    assert await asked(app, run) == [request]
    with pytest.raises(Invalid, match=r"response\.stars"):
        await app.respond(run, request.request_id, {"stars": "five"})
    await app.respond(run, request.request_id, {"stars": 5})
    assert await result(app, run) == REVIEWED
    assert steps(app) == ["write"]


async def test_an_answer_counts_once_though_the_workflow_reuses_its_id(open_app):
    app = await open_app(flow(REVIEW, 'chain(write, Review("review"))'))
    run = await app.start("flow", "cats")
    [first] = await asked(app, run)
    await app.respond(run, first.request_id, {"stars": 1})
    [second] = await asked(app, run)
    assert "again" in second.prompt
    with pytest.raises(Conflict):
        await app.respond(run, first.request_id, {"stars": 5})


async def test_an_answer_that_its_type_refuses_is_asked_for_again(open_app):
    app = await open_app(flow(REVIEW, 'chain(write, Review("review"))'))
    run = await app.start("flow", "cats")
    [first] = await asked(app, run)
    await app.respond(run, first.request_id, {"stars": 4})
    [second] = await asked(app, run)
    assert "must be odd" in second.prompt
    await app.respond(run, second.request_id, {"stars": 5})
    assert await result(app, run) == REVIEWED


async def test_other_requests_stay_open_while_one_answer_is_handled(open_app):
    code = """
class Poll(Executor):
    @handler
    async def ask(self, _: str, ctx: WorkflowContext):
        for question in "ab":
            await ctx.request_info(question, int)

    @response_handler
    async def hear(self, question: str, number: int, ctx: WorkflowContext[Never, str]):
        mark(question)
        while not (ROOT / "go").exists():
            await asyncio.sleep(0.01)
        await ctx.yield_output(f"{question}={number}")
"""
    app = await open_app(flow(code, 'chain(Poll("poll"))'))
    run = await app.start("flow", "x")
    a, b = await asked(app, run)
    await app.respond(run, b.request_id, 2)
    await until(lambda: steps(app))
    await app.respond(run, a.request_id, 1)
    (app.root / "go").touch()
    assert await result(app, run) == ["b=2", "a=1"]


GATED = """
@executor
async def first(text: str, ctx: WorkflowContext[str]):
    mark("first")
    await ctx.send_message(text)

@executor
async def second(text: str, ctx: WorkflowContext[Never, str]):
    mark("second")
    while not (ROOT / "go").exists():
        if text == "raise":
            raise RuntimeError("private detail")
        if text == "refuse":
            raise WorkflowTerminalError("out_of_stock", "private detail")
        if text == "silent":
            return
        await asyncio.sleep(0.01)
    await ctx.yield_output(current_workflow_task_context().workflow_id)
"""


@pytest.mark.durability
async def test_an_interrupted_workflow_goes_on_from_its_last_checkpoint(open_app):
    files = flow(GATED, "chain(first, second)")
    first = await open_app(files)
    run = await first.start("flow", "wait")
    await until(lambda: "second" in steps(first))
    await first.close()
    (first.root / "go").touch()
    app = await open_app(files)
    assert await result(app, run) == run
    assert steps(app).count("first") == 1


@pytest.mark.parametrize(
    ("input", "code"),
    [
        ("raise", "workflow_executor_failed"),
        ("refuse", "out_of_stock"),
        ("silent", "workflow_no_output"),
    ],
)
async def test_a_failure_is_a_code_and_its_words_stay_in_the_logs(open_app, input, code):
    app = await open_app(flow(GATED, "chain(first, second)"))
    status = await app.run("flow", input)
    assert (status["runtime_status"], status["error"]["code"]) == ("Failed", code)
    assert "private detail" not in str(status)
    logged = str([entry async for entry in app.logs(status["workflow_id"], follow=True)])
    assert ("private detail" in logged) == (input != "silent")


async def test_a_workflow_that_times_out_resumes_at_the_step_that_hung(open_app):
    app = await open_app(flow(GATED, "chain(first, second)", "timeout=1.5"))
    status = await app.run("flow", "wait")
    assert status["error"]["code"] == "workflow_task_timeout"
    (app.root / "go").touch()
    await app.resume(run := status["workflow_id"])
    assert await result(app, run) == run
    assert steps(app) == ["first", "second", "second"]


async def test_a_changed_graph_fails_the_run_instead_of_starting_it_over(open_app):
    first = await open_app(flow(REVIEW, 'chain(write, Review("review"))'))
    run = await first.start("flow", "cats")
    [request] = await asked(first, run)
    await first.close()
    app = await open_app(flow(REVIEW, 'chain(write, Review("renamed"))'))
    await app.respond(run, request.request_id, {"stars": 5})
    assert (await app.wait(run))["error"]["code"] == "workflow_changed"
    assert steps(app) == ["write"]


async def test_a_question_that_could_not_outlive_the_process_fails_the_run(open_app):
    code = """
class Hoard(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext):
        ctx.set_state("unpicklable", lambda: None)
        await ctx.request_info(text, bool)
"""
    app = await open_app(flow(code, 'chain(Hoard("hoard"))'))
    assert (await app.run("flow", "x"))["error"]["code"] == "workflow_checkpoint_failed"


def agent_flow(model, tools=""):
    code = f'''
from agent_framework.openai import OpenAIChatCompletionClient

@tool(approval_mode="always_require")
def refund(cents: int) -> str:
    """Pay back."""
    mark("refund")
    return "refunded"

client = OpenAIChatCompletionClient(model="m", api_key="scripted", base_url="{model.url}")
clerk = Agent(client=client, name="clerk", tools=[{tools}])
'''
    return flow(code, "chain(clerk)")


async def test_an_agent_in_a_workflow_remembers_no_other_run(open_app, model):
    app = await open_app(agent_flow(model))
    runs = await asyncio.gather(*(app.start("flow", word) for word in "ab"))
    assert [await result(app, run) for run in runs] == ["re: a", "re: b"]
    assert await result(app, await app.start("flow", "c")) == "re: c"
    assert [len(request.body["messages"]) for request in model.requests] == [1, 1, 1]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_agents_tool_runs_only_if_a_person_approves(open_app, model, approved):
    model.script = lambda request: "done" if request.tool_results else Call("refund", cents=5)
    app = await open_app(agent_flow(model, "refund"))
    run = await app.start("flow", "pay me")
    [request] = await asked(app, run)
    assert request.prompt == 'Call refund with {"cents": 5}?'
    await app.respond(run, request.request_id, {"approved": approved})
    assert await result(app, run) == "done"
    assert steps(app) == ["refund"] * approved
    assert (await app.status(run))["usage"]["bought_replies"] == model.count == 2


async def test_a_workflow_out_of_tokens_is_suspended_and_goes_on_from_its_checkpoint(
    open_app, model
):
    model.script = lambda request: Reply("words", usage=(100, 900))
    files = flow(agents(model), "chain(*map(agent, 'abc'))")
    app = await open_app(files, max_tokens=2500)
    status = await app.run("flow", "x")
    assert status["runtime_status"] == "Suspended"
    assert status["error"]["code"] == "workflow_token_limit_exceeded"
    assert (status["usage"]["total_tokens"], model.count) == (2000, 2)

    await app.resume(run := status["workflow_id"], max_tokens=10_000)
    status = await app.wait(run)
    assert (status["runtime_status"], status["usage"]["total_tokens"]) == ("Completed", 3000)
    assert [request.instructions for request in model.requests] == ["a", "b", "c"]


async def test_a_rerun_keeps_a_workflows_key_only_for_the_same_input(open_app):
    code = """
@executor
async def act(text: str, ctx: WorkflowContext):
    mark(current_workflow_task_context().idempotency_key)
    raise ValueError
"""
    for text in ("a", "a", "b"):
        app = await open_app(flow(code, "chain(act)"))
        assert (await app.run("flow", text))["runtime_status"] == "Failed"
        await app.close()
    first, again, other = steps(app)
    assert first == again != other
