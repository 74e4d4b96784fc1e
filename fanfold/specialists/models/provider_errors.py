"""What a provider's error means. Each server words the same few things in its own way."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Literal

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.values import as_text

Feature = Literal["api", "format", "cap_name", "stream_options", "include", "store", "marks"]
"""A part of a request that some servers refuse, and that we can do without."""


class Retryable(Failure):
    """The same request may succeed later."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.PROVIDER_FAILED, message, "transient")
        self.retry_after = 0.0


class Throttled(Retryable):
    """The provider is well, and wants fewer requests."""


class Overloaded(Retryable):
    """The provider says that the trouble is its own."""


class Unreachable(Retryable):
    """No connection could be made."""


class NoCapacity(Retryable):
    """The flex tier has no room just now. The provider bills nothing for that."""

    def __init__(self) -> None:
        super().__init__("The provider's flex tier has no room.")


class Unexplained(Failure):
    """No wording that we know says whether the request or the provider is at fault."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.PROVIDER_FAILED, f"{message} Its reason is in the logs.")


class Unsupported(Unexplained):
    """The request may succeed without one of its features."""

    def __init__(self, feature: Feature, message: str) -> None:
        super().__init__(message)
        self.feature = feature
        self.answered = message
        self.used_as: str | None = None
        """The name under which to do without it. None if the request did not use it."""


class CapTooLarge(Unexplained):
    """The request allows a longer reply than the model can write."""


class Forbidden(Failure):
    """It is usually the key's fault, but gateways also refuse single prompts with a 403."""

    def __init__(self, message: str) -> None:
        advice = "Check that the key or identity may use this model."
        super().__init__(Code.PROVIDER_FAILED, f"{message} {advice}")


class Misconfigured(Failure):
    """No request will succeed until the key, the URL or the model's name is put right."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.MISCONFIGURED, message)


class NoRoom(Failure):
    """The reply was cut off by a window that the prompt had all but filled."""


def too_long(_: str = "") -> Failure:
    return Failure(Code.INPUT_TOO_LONG, "The input is too long for the model.")


def may_blame_cap(failure: Failure) -> bool:
    """Some servers count the cap against the window, and then call the input too long."""
    return isinstance(failure, CapTooLarge) or failure.code == Code.INPUT_TOO_LONG


def filtered(_: str = "") -> Failure:
    return Failure(Code.CONTENT_FILTERED, "The provider's content filter stopped the call.")


def not_found(message: str) -> Failure:
    return Misconfigured(f"{message} Check the model's name and the provider's URL.")


def _bad_key(message: str) -> Failure:
    return Misconfigured(f"{message} Check the key.")


def _blind(message: str) -> Failure:
    return Misconfigured(f"{message} The model cannot see images; choose one that can.")


def _spent(_: str) -> Failure:
    message = "The provider's quota is spent. Add credit or raise the quota, then resume."
    return Failure(Code.QUOTA_EXHAUSTED, message)


def _refused_setting(name: str, message: str) -> Failure:
    advice = "remove it from agent_configuration"
    if name == "service_tier":
        advice += ", or for an economy run give the model `economy: batch`"
    elif name in ("temperature", "top_p"):
        advice += ", or try `reasoning_effort: none`"
    return Misconfigured(f"{message} The model refuses {name}; {advice}.")


_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "seed", "service_tier")},
    "reasoning_effort": r"reasoning.effort|output_config.effort|thinking.?level",
}
"""Each setting, and what providers call it."""
_REFUSED = (
    r"unsupported|not (support|allow|availab|enabl)|deprecated|unrecognized|invalid (val|ser)"
)

Meaning = Callable[[str], Failure]

# The first row that matches decides. A row is matched against "HTTP 429 " and the error's body,
# or against "finish " and a finish reason.
_WORDINGS: list[tuple[Meaning, str]] = [
    # OpenRouter's 402 passes once the requests in flight have ended.
    (Throttled, r"in.flight (requests|budget)|in_flight_budget"),
    # llama.cpp's slots share one window. When they fill it together, it drops them all.
    (Throttled, r"Context size has been exceeded"),
    # The word "quota" alone is not enough: Azure and Gemini use it for a rate per minute.
    (_spent, r"^HTTP 402|insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded"),
    (_spent, r"billing_(hard_limit|not_active|error)|credit balance is too low|API usage limits"),
    (_spent, r"insufficient.(balance|credits)|exceeded_current_quota|Arrearage"),
    (_spent, r"used all available credits|credits are depleted|spending (cap|limit)"),
    (_spent, r"budget has been exceeded|quotaId\W+\w+PerDay"),
    (too_long, r"^HTTP 413|context.length.exceeded|string_above_max_length|exceed_context_size"),
    (too_long, r"maximum (context|model|prompt) length|context length is only|request.too.large"),
    (too_long, r"exceeds? (the )?(available |model's )?context|input tokens exceed"),
    (too_long, r"(prompt|input) is too (long|large)|input token count.{0,40} exceeds"),
    (too_long, r"range of input length|reduce the length of the messages|model token limit"),
    (too_long, r"(greater|longer) than the (model's )?context length|context window exceeds"),
    (too_long, r"prompt token count of \d+ exceeds|`inputs` tokens \+ `max_new_tokens`"),
    (_bad_key, r"^HTTP 401|API.key.(not valid|invalid|expired)|(invalid|incorrect).api.key"),
    (_bad_key, r"authentication_error|key was reported as leaked|pup_limited_disabled"),
    (_blind, r"image.(input|url)s?\W+(is |are )?(not|only) supported"),
    (_blind, r"support image input|required for image input|not a multimodal model"),
    (_blind, r"unknown variant\W+image_url"),
    (Throttled, r"^HTTP 429|^HTTP 200.*(rate.limit|too.many.requests|RESOURCE_EXHAUSTED)"),
    (Overloaded, r"^HTTP (503|529)|overloaded_error|^finish insufficient_system_resource"),
    # The model wrote a call or JSON that its server could not parse. Its next try may differ.
    (Retryable, r"tool_use_failed|output_parse_failed|json_validate_failed"),
    (Retryable, r"^finish schema_enforcement_failed"),
    (Retryable, r"malformed_(function_call|response)|^finish (unexpected|too_many)_tool_call"),
    (Retryable, r"^HTTP (5\d\d|408|409|498)|^finish (\w*error|abort|server_timeout)$"),
    (filtered, r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation"),
    (filtered, r"violating our usage policy|data_?inspection_?failed|Content Exists Risk"),
    (filtered, r"^finish (\w*(safety|recitation|prohibited_content)|blocklist|spii|sensitive)$"),
    (not_found, r"^HTTP 3|model_not_found|DeploymentNotFound|invalid.model\b|not a valid model"),
    (not_found, r"Model Not Exist|^HTTP 404.*model.{0,80}(not found|does not exist)"),
    (Forbidden, r"^HTTP 403"),
    *(
        (partial(_refused_setting, name), rf"^HTTP 4(?=.*({_REFUSED})).*\b({words})\b")
        for name, words in _SETTINGS.items()
    ),
    (partial(Unsupported, "marks"), r"prompt_cache_(options|breakpoint)|cache_control"),
    (partial(Unsupported, "api"), r"^HTTP 40[45]|v1/responses|not a chat model"),
    (partial(Unsupported, "api"), r"operation (does not work|is unsupported)"),
    (partial(Unsupported, "api"), r"not supported (with|by|in) the Responses API"),
    (partial(Unsupported, "api"), r"Responses API is not (enabled|supported)|Model not supported"),
    (CapTooLarge, r"max_?\w*tokens.{0,80}(too large|at most|less than|supported range|maximum)"),
    (CapTooLarge, r"range of max_tokens|maximum tokens you requested exceeds"),
    (partial(Unsupported, "cap_name"), r"max_completion_tokens"),
    (partial(Unsupported, "stream_options"), r"stream_options"),
    (partial(Unsupported, "store"), r"(unknown|unsupported|extra) (parameters?|name)\W+store\b"),
    (partial(Unsupported, "store"), r"arguments? supplied:[\w, ]* store\b|\bloc\W+body\W+store\b"),
    (partial(Unsupported, "include"), r"encrypted.content is not supported"),
    (partial(Unsupported, "format"), r"response_format|(text|output_config)\.format"),
    (partial(Unsupported, "format"), r"schema|grammar"),
    # The request was accepted, so what went wrong afterwards is likely to pass.
    (Retryable, r"^HTTP 200(?!.*invalid_(request|prompt))"),
]
_TABLE = [(meaning, re.compile(words, re.IGNORECASE | re.DOTALL)) for meaning, words in _WORDINGS]
_ECHOES = ("input", "failed_generation", "flagged_input")
"""These fields quote the prompt or the reply, whose words must not be read as the provider's."""


def error_in(payload: Any) -> Any:
    """The error inside a reply or a stream's event that arrived with HTTP 200, if it holds one."""
    if isinstance(payload, list):
        return error_in(payload[0]) if payload else None
    if not isinstance(payload, dict):
        return None
    if "error" in (payload.get("type"), payload.get("object")):
        return payload.get("error") or payload
    return payload.get("error") or error_in(payload.get("choices") or payload.get("response"))


def interpret(status: int, error: Any, headers: Mapping[str, str]) -> Failure:
    """`error` is the body as JSON data, or as text."""
    message = f"The provider answered HTTP {status}."
    if status == 200:
        code = str(error.get("code")) if isinstance(error, dict) else ""
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else status
        message = "The provider's reply held an error."
    words = as_text(_without_echoes(error))
    failure = _look_up(f"HTTP {status} {words}", message) or Unexplained(message)
    if isinstance(failure, Retryable):
        failure.retry_after = _retry_after(headers, words)
    return failure


def lacks_capacity(status: int, error: Any) -> bool:
    """Whether an error on the flex tier says that it is full, and not that we ask too often."""
    words = as_text(error)
    is_rate = re.search(r"rate.limit|quota|credit|billing", words, re.IGNORECASE)
    is_full = re.search(r"resource.unavailable|capacity|high demand", words, re.IGNORECASE)
    return status in (408, 503) or (status == 429 and bool(is_full or not is_rate))


def error_in_finish(reason: str) -> Failure | None:
    return _look_up(f"finish {reason}", "The provider stopped before the reply was whole.")


def _look_up(words: str, message: str) -> Failure | None:
    return next((meaning(message) for meaning, pattern in _TABLE if pattern.search(words)), None)


def _without_echoes(error: Any) -> Any:
    if isinstance(error, dict):
        return {key: _without_echoes(each) for key, each in error.items() if key not in _ECHOES}
    return [_without_echoes(each) for each in error] if isinstance(error, list) else error


def _retry_after(headers: Mapping[str, str], words: str) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    # Gemini gives the delay in the body.
    delay = re.search(r"retryDelay\W+(\d+(\.\d+)?)s", words)
    return float(delay[1]) if delay else 0.0
