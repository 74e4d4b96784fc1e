"""Spans and metrics go to the collector that OpenTelemetry's standard variables name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import metrics, trace

from fanfold import tracing
from fanfold.service.cli.terminal import Styled, Terminal

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource


@contextmanager
def exporting(terminal: Terminal, env: Mapping[str, str]) -> Iterator[None]:
    """A provider that is already set, as by `opentelemetry-instrument`, is left in place."""
    try:
        if _is_wanted(env, "TRACES") and not tracing.is_on():
            _export_spans(_resource(env))
        if _is_wanted(env, "METRICS"):
            _export_metrics(_resource(env))
    except ImportError:
        message = "exporting spans and metrics needs Fanfold's otel extra"
        terminal.note(Styled("warning: ", "yellow"), message)
    try:
        yield
    finally:
        # This is not left to the exit handlers, which get only a moment.
        for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
            if flush := getattr(provider, "force_flush", None):
                flush()


def _is_wanted(env: Mapping[str, str], signal: str) -> bool:
    if env.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() == "none":
        return False
    return any(env.get(f"OTEL_EXPORTER_OTLP_{name}") for name in ("ENDPOINT", f"{signal}_ENDPOINT"))


def _resource(env: Mapping[str, str]) -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    return Resource.create({SERVICE_NAME: env.get("OTEL_SERVICE_NAME") or "fanfold"})


def _export_spans(resource: "Resource") -> None:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _export_metrics(resource: "Resource") -> None:
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    if not isinstance(metrics.get_meter_provider(), MeterProvider):
        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        # A shutdown would send again what the flush has just sent.
        metrics.set_meter_provider(MeterProvider([reader], resource, shutdown_on_exit=False))
