"""What a provider's error means. Each server words the same few things in its own way."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from fanfold.codes import Code
from fanfold.errors import Failure

_TOO_LONG = re.compile(
    r"context_length_exceeded|string_above_max_length|exceed_context_size"
    r"|maximum context length|maximum model length|context length is only"
    r"|exceeds? the (available |model's )?context|(prompt|input) is too (long|large)"
    r"|input tokens exceed|request too large",
    re.IGNORECASE,
)
# Not the word "quota": Azure and Gemini use it for a rate that is restored within the minute.
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded"
    r"|billing_hard_limit|billing_not_active"
)
# llama.cpp's slots share one window. When they fill it together, it drops them all with a 500.
_CROWDED = "Context size has been exceeded"
_FILTERED = re.compile(
    r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation"
    r"|violating our usage policy"
)
_NO_CHAT = re.compile(
    r"v1/responses|not a chat model|chatCompletion operation does not work"
    r"|requested operation is unsupported"
)
_NO_FORMAT = re.compile(r"response_format|text\.format|schema|grammar", re.IGNORECASE)
_HINTS = {401: "Check the key.", 404: "Check the model's name and the provider's URL."}


class Retryable(Failure):
    """The same request may succeed later."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(Code.PROVIDER_FAILED, message, "transient")
        self.retry_after = retry_after


class Throttled(Retryable):
    """The provider is well, and wants fewer requests."""


class Unreachable(Retryable):
    """No connection could be made."""


class Forbidden(Failure):
    """Mostly the key's fault. It stops no map, since gateways also refuse single prompts so."""


class Misconfigured(Failure):
    """No request will succeed until the key, the URL or the model's name is put right."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.MISCONFIGURED, message)


class FormatRefused(Failure):
    """The request may succeed without its `response_format`."""


class ChatRefused(Misconfigured):
    """The request may succeed through the Responses API."""


class NoRoom(Failure):
    """The reply was cut off by a window that the prompt had all but filled."""


def interpret(status: int, text: str, headers: Mapping[str, str]) -> Failure:
    answered = f"The provider answered HTTP {status}."
    if status == 402 or _NO_QUOTA.search(text):
        message = "The provider's quota is spent. Add credit or raise the quota, then resume."
        return Failure(Code.QUOTA_EXHAUSTED, message)
    if status == 413 or _TOO_LONG.search(text):
        return too_long()
    if status == 429 or _CROWDED in text:
        return Throttled(answered, _retry_after(headers))
    if status >= 500 or status in (408, 409):
        return Retryable(answered, _retry_after(headers))
    if _FILTERED.search(text):
        return filtered()
    if status in (400, 404) and _NO_CHAT.search(text):
        return ChatRefused(f"{answered} {_HINTS[404]}")
    if status in _HINTS:
        return Misconfigured(f"{answered} {_HINTS[status]}")
    if status == 403:
        return Forbidden(
            Code.PROVIDER_FAILED, f"{answered} Check that the key or identity may use this model."
        )
    kind = FormatRefused if status in (400, 422) and _NO_FORMAT.search(text) else Failure
    return kind(Code.PROVIDER_FAILED, f"{answered} Its reason is in the logs.")


def too_long() -> Failure:
    return Failure(Code.INPUT_TOO_LONG, "The input is too long for the model.")


def filtered() -> Failure:
    return Failure(Code.CONTENT_FILTERED, "The provider's content filter stopped the call.")


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
