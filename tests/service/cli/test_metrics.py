"""What a collector on loopback is sent, by real processes."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from fanfold.metrics import TOOL_CODES
from fanfold.specialists.models.providers import DEFAULT_MODEL
from fanfold.testing import Error, Reply
from tests.service.cli.shell import read_until
from tests.support import ask, call, plan, until, write_app

PRICED = {"agents.config.yaml": f"models: {{{DEFAULT_MODEL}: {{input_price: 1, output_price: 2}}}}"}


class Collector:
    def __init__(self):
        self.bodies = {"/v1/metrics": [], "/v1/traces": []}

    async def receive(self, request):
        self.bodies[request.path].append(await request.read())
        return web.Response()

    def points(self, name):
        """Those of the latest export, each with its attributes."""
        return [
            ({each.key: each.value.string_value for each in point.attributes}, point)
            for body in self.bodies["/v1/metrics"][-1:]
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]

    def by(self, name, attribute=None, field="as_int"):
        found = self.points(name)
        values = {attributes.get(attribute): getattr(point, field) for attributes, point in found}
        assert len(values) == len(found)
        return values


@pytest.fixture
async def collector(fanfold):
    collector = Collector()
    async with RawTestServer(collector.receive) as server:
        fanfold.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = str(server.make_url(""))
        yield collector


async def run(fanfold, *tasks, rows=()):
    words = ["run", fanfold.save("p.json", plan(*tasks)), "--input", fanfold.save("i.json", rows)]
    return (await asyncio.to_thread(fanfold, *words)).json


async def test_calls_tokens_cost_and_failures_are_counted(fanfold, model, collector):
    def script(request):
        if request.number == 1:
            return Error(429, "private cause", headers={"retry-after-ms": "1"})
        return Error(400, "private") if "bad" in request.prompt else Reply("ok", usage=(100, 10))

    model.script = script
    write_app(fanfold.folder, PRICED)
    each = ask("private", "${item}", for_each="${input}", execution={"continue_on_error": True})
    status = await run(fanfold, each, rows=["private 1", "private 2", "private bad"])

    calls = "gen_ai.client.operation.duration"
    assert collector.by(calls, "error.type", "count") == {None: 2, "429": 1, "400": 1}
    tokens = collector.by("gen_ai.client.token.usage", "gen_ai.token.type", "sum")
    assert tokens == {"input": 200, "output": 20}
    [(attributes, cost)] = collector.points("fanfold.cost")
    assert cost.as_double == pytest.approx(240e-6)
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": DEFAULT_MODEL,
    }
    assert collector.by("fanfold.attempts", "fanfold.state") == {"completed": 2, "failed": 1}
    assert collector.by("fanfold.attempts", "error.type")["workflow_subagent_execution_failed"] == 1
    assert collector.by("fanfold.stops", "fanfold.state") == {"completed": 1}
    [sent] = collector.bodies["/v1/metrics"]
    assert b"private" not in sent and status["workflow_id"].encode() not in sent


async def test_a_reused_reply_counts_as_saved_and_not_as_spent(fanfold, model, collector):
    model.script = lambda _: Reply("ok", usage=(100, 10))
    write_app(fanfold.folder, PRICED)
    del fanfold.env["FANFOLD_REUSE"]
    for _ in range(2):
        await run(fanfold, ask("a", "Go."))

    assert collector.by("fanfold.reuse.replies") == {None: 1}
    assert collector.by("fanfold.reuse.tokens") == {None: 110}
    assert collector.by("fanfold.reuse.cost", field="as_double") == {None: pytest.approx(120e-6)}
    assert not collector.points("fanfold.cost") + collector.points("gen_ai.client.token.usage")


async def test_an_unknown_price_is_not_a_cost_of_zero(fanfold, collector):
    write_app(fanfold.folder, {"agents.config.yaml": "model: unheard-of"})
    await run(fanfold, ask("a", "Go."))
    assert collector.by("fanfold.unpriced", "gen_ai.request.model") == {"unheard-of": 1}
    assert not collector.points("fanfold.cost")


async def test_codes_that_a_tool_makes_from_its_data_are_bounded(fanfold, collector):
    tool = '''
        from fanfold import WorkflowTerminalError, workflow_tool

        @workflow_tool
        def refuse(args):
            """Raise."""
            raise WorkflowTerminalError(f"no_row_{args['row']}", "It is missing.")
    '''
    write_app(fanfold.folder, {"tools/refuse.py": tool})
    how = {"for_each": "${input}", "execution": {"continue_on_error": True}}
    await run(
        fanfold, call("a", "refuse", {"row": "${item}"}, **how), rows=[*range(TOOL_CODES + 7)]
    )
    codes = collector.by("fanfold.attempts", "error.type")
    assert (len(codes), codes["_OTHER"]) == (TOOL_CODES + 1, 7)


async def test_a_server_reports_the_backlog_of_other_processes(fanfold, model, collector):
    released = []

    async def script(_):
        await until(lambda: released, 90)
        return "ok"

    async def backlog_is(runs, pending, running):
        wanted = {"runs": runs, "pending_nodes": pending, "running_nodes": running}
        await until(lambda: collector.by("fanfold.backlog", "fanfold.kind") == wanted)

    model.script = script
    write_app(fanfold.folder, max_parallelism=2)
    written = fanfold.save("p.json", plan(ask("a", "${item}", for_each="${input}")))
    endpoint = fanfold.env.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
    fanfold.start("run", written, "--input", fanfold.save("i.json", [*range(7)]))
    fanfold.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": "100"}
    await asyncio.to_thread(read_until, fanfold.start("serve", "--port", "0").stdout, "serving")
    await backlog_is(1, 5, 2)
    released.append(True)
    await backlog_is(0, 0, 0)


@pytest.mark.parametrize(("off", "left"), [("METRICS", "/v1/traces"), ("TRACES", "/v1/metrics")])
async def test_either_signal_can_be_turned_off(fanfold, collector, off, left):
    fanfold.env[f"OTEL_{off}_EXPORTER"] = "none"
    await run(fanfold, call("a", "echo"))
    assert [path for path, bodies in collector.bodies.items() if bodies] == [left]


def test_without_a_collector_the_sdk_is_not_imported(fanfold):
    ended = fanfold("run", fanfold.save("p.json", plan(ask("a", "Go."))), python=["-Ximporttime"])
    assert ended.code == 0 and "fanfold.metrics" in ended.err
    assert "opentelemetry.sdk" not in ended.err
