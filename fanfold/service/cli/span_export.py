"""Spans go to the collector that OpenTelemetry's standard variables name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace

from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.tracing import is_on

ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


@contextmanager
def exporting(terminal: Terminal, env: Mapping[str, str]) -> Iterator[None]:
    """A provider that is already set, as by `opentelemetry-instrument`, is left in place."""
    if not is_on() and any(env.get(name) for name in ENDPOINTS):
        try:
            _install(env)
        except ImportError:
            terminal.note(
                Styled("warning: ", "yellow"), "exporting spans needs Fanfold's otel extra"
            )
    try:
        yield
    finally:
        # Not left to the exit handlers, which get only a moment.
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            flush()


def _install(env: Mapping[str, str]) -> None:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({SERVICE_NAME: env.get("OTEL_SERVICE_NAME") or "fanfold"})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
