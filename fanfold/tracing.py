"""OpenTelemetry spans, which cost nothing until a tracer provider is set, and requests' times."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import Any

from opentelemetry import trace

from fanfold import metrics
from fanfold.errors import Failure

_CONVENTIONAL = {
    "azure_openai": "azure.ai.openai",
    "foundry": "azure.ai.openai",
    "gemini": "gcp.gemini",
}
"""The providers that have another name in the GenAI semantic conventions."""


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def span(name: str, fields: dict[str, Any]) -> AbstractContextManager[Any]:
    if not is_on():
        return nullcontext()
    attributes = {f"fanfold.{key}": value for key, value in fields.items()}
    return trace.get_tracer("fanfold").start_as_current_span(name, attributes=attributes)


def model_attributes(provider: str, model: str) -> metrics.Attributes:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _CONVENTIONAL.get(provider, provider),
        "gen_ai.request.model": model,
    }


@contextmanager
def model_request(model: metrics.Attributes, entry: dict[str, Any]) -> Iterator[None]:
    """One try's span and duration. The block fills in `entry`, which is the try's log entry."""
    began, error = monotonic(), None
    with _client_span(model) as current:
        try:
            yield
        except BaseException as raised:
            error = str(entry.get("status") or _error_type(raised))
            current.set_attribute("error.type", error)
            raise
        finally:
            metrics.request_ended(model, monotonic() - began, error)
        for key in ("input_tokens", "output_tokens"):
            current.set_attribute(f"gen_ai.usage.{key}", entry[key])


def _client_span(model: metrics.Attributes) -> AbstractContextManager[trace.Span]:
    if not is_on():
        return nullcontext(trace.INVALID_SPAN)
    name, tracer = f"chat {model['gen_ai.request.model']}", trace.get_tracer("fanfold")
    return tracer.start_as_current_span(name, None, trace.SpanKind.CLIENT, model)


def _error_type(error: BaseException) -> str:
    match error:
        case Failure():
            return error.code
        case TimeoutError():
            return "timeout"
        case asyncio.CancelledError():
            return "canceled"
    return "_OTHER"
