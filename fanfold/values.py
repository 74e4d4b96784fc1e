"""JSON values: one encoding for the store, for prompts and for digests."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from fanfold import limits
from fanfold.errors import Invalid, Problem


def _plain_text(value: Any) -> str:
    """A subclass of `str`, such as a document's text, is unknown to msgspec."""
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


encode = msgspec.json.Encoder(enc_hook=_plain_text).encode
decode = msgspec.json.Decoder().decode
canonical = msgspec.json.Encoder(enc_hook=_plain_text, order="sorted").encode


def well_formed(text: str) -> str:
    """The text with U+FFFD for each half of a surrogate pair, which UTF-8 cannot encode."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def decode_leniently(text: str | bytes) -> Any:
    """Like `decode`, but a broken character becomes U+FFFD and does not cost the whole value."""
    try:
        return decode(text)
    except ValueError:
        value = json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
        return decode(well_formed(json.dumps(value, ensure_ascii=False)))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as key-sorted JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.format(canonical(value), indent=0).decode()


def key_of(value: Any) -> bytes:
    """Equal for equal values. As in JSON, 3.0 is 3, and true is not 1."""
    return canonical(int(value) if isinstance(value, float) and value.is_integer() else value)


def digest(*parts: str | bytes) -> str:
    """SHA-256 over length-prefixed parts, so that ("ab", "c") and ("a", "bc") differ."""
    total = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        total.update(len(data).to_bytes(8, "big"))
        total.update(data)
    return total.hexdigest()


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object at any depth, the outermost first."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from objects_in(child)


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(limits.DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list | tuple)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True


def admit(value: Any, what: str, most_bytes: int) -> bytes:
    """Encode a value from outside, or refuse it."""
    try:
        body = encode(value)
    except RecursionError:
        body = b""
    except (TypeError, ValueError) as error:
        raise Invalid(Problem(f"{what}_invalid", what, f"is not JSON data: {error}")) from None
    admit_bytes(body, what, most_bytes)
    if not body or too_deep(value):
        message = f"is nested more than {limits.DEPTH} levels deep; flatten it"
        raise Invalid(Problem(f"{what}_too_deep", what, message))
    return body


def admit_bytes(body: bytes, what: str, most_bytes: int) -> None:
    if len(body) > most_bytes:
        message = f"has {len(body):,} bytes; the limit is {most_bytes:,}"
        raise Invalid(Problem(f"{what}_too_large", what, message))
