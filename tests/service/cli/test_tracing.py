import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fanfold.specialists.models.providers import DEFAULT_MODEL
from fanfold.testing import Error
from tests.support import ask, plan


async def test_a_collector_gets_a_runs_spans_nested_and_without_content(fanfold, model):
    bodies = []

    async def collect(request):
        if request.path == "/v1/traces":
            bodies.append(await request.read())
        return web.Response()

    model.script = lambda r: Error(400, "private cause") if "2" in r.prompt else "private answer"
    written = plan(ask("a", "private task 1"), ask("b", "private task 2", depends_on=["a"]))
    async with RawTestServer(collect) as collector:
        (fanfold.folder / ".env").write_text(
            f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.make_url('')}"
        )
        await asyncio.to_thread(fanfold, "run", fanfold.save("p.json", written))

    spans = {
        span.span_id: span
        for body in bodies
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }

    def path(span):
        parent = spans.get(span.parent_span_id)
        return [*path(parent), span.name] if parent else [span.name]

    calls = [span for span in spans.values() if span.name.startswith("chat")]
    assert [path(span) for span in calls] == [["run", "node", f"chat {DEFAULT_MODEL}"]] * 2
    failures = [span.status.message for span in spans.values() if span.name == "node"]
    assert failures == ["", "workflow_subagent_execution_failed"]
    assert b"private" not in b"".join(bodies)
