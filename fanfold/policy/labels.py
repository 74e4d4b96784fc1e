"""The fields of an answer that are compared, and their values as people write them."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy.plan import Schema
from fanfold.policy.schema_parts import Parts, TooManyParts
from fanfold.policy.templates import ABSENT, Reference
from fanfold.values import as_text, decode, encode, key_of

WHOLE = "answer"
"""The field's name for an answer that is not an object, as in an export."""
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def value_at(value: Any, name: str) -> Any:
    """A field of an object, with dots for the fields of its fields. It may be ABSENT."""
    if not isinstance(value, dict):
        return value if name in (WHOLE, "text") else ABSENT
    return value[name] if name in value else Reference("item", tuple(name.split("."))).find(value)


def label_at(answer: Any, field: str) -> Any:
    return None if (value := value_at(answer, field)) is ABSENT else value


def identity(label: Any) -> bytes:
    """Equal for equal labels. The order of a list of tags does not count."""
    return b"[%b]" % b",".join(sorted(map(key_of, label))) if type(label) is list else key_of(label)


def compared(answer: Any, fields: Iterable[str]) -> list[bytes]:
    """It is equal for answers that agree on these fields, or without any on all."""
    return [identity(label_at(answer, name)) for name in fields] or [identity([answer])]


def closed_fields(schema: Schema | None) -> dict[str, list[Any]]:
    """The enums and booleans of an answer, with their values. Free text cannot be compared."""
    return _closed_fields(encode(schema)) if schema else {}


@lru_cache(maxsize=64)  # Every item of a map has the same schema.
def _closed_fields(schema: bytes) -> dict[str, list[Any]]:
    with suppress(TooManyParts):
        found = Parts(decode(schema)).labels()
        return {".".join(path) or WHOLE: values for path, values in found.items()}
    return {}


def require_field(values: Sequence[Any], name: str, option: str, of: str) -> None:
    if values and all(value_at(each, name) is ABSENT for each in values):
        names = {n for each in values[:100] for n in (each if isinstance(each, dict) else [WHOLE])}
        message = f"no {of} has {name[:100]!r}; {suggest(name, names)}"
        raise Invalid(Problem("value_invalid", option, message))


class Spelling:
    """Reads what a person wrote as one field's value, whatever its letter case and spacing."""

    def __init__(self, known: Iterable[Any], *, are_all: bool) -> None:
        """`known` has values that the field may have."""
        self._are_all = are_all
        self._known = {identity(each): each for each in known}
        self._kinds = set(map(type, self._known.values())) - {type(None)}
        self._folded = {_folded(each): each for each in self._known.values()}

    def value(self, written: Any) -> Any:
        """Raises ValueError, with the reason, if the field cannot have it."""
        if identity(value := self._read(written)) in self._known or not self._are_all:
            return value
        text, names = as_text(value)[:100], map(as_text, self._known.values())
        raise ValueError(f"is never {text!r}; {suggest(text, names)}")

    def _read(self, written: Any) -> Any:
        if (key := identity(written)) in self._known:
            return self._known[key]
        if (folded := _folded(written)) in self._folded:
            return self._folded[folded]
        if self._kinds <= {str}:
            return as_text(written).strip()
        if self._kinds == {bool}:
            if folded not in _BOOLEANS:
                raise ValueError("is true or false")
            return _BOOLEANS[folded]
        try:
            return decode(written) if isinstance(written, str) else written
        except ValueError:
            if str in self._kinds:
                return written.strip()
            raise ValueError("is a number" if self._kinds <= {int, float} else "is JSON") from None


def spelling_of(field: str, closed: Mapping[str, list[Any]], answers: Iterable[Any]) -> Spelling:
    """Where no schema lists a field's values, only the answers show how they are spelt."""
    if listed := closed.get(field):
        return Spelling(listed, are_all=True)
    return Spelling((label_at(each, field) for each in answers), are_all=False)


def _folded(value: Any) -> str:
    text = value if isinstance(value, str) else key_of(value).decode()
    # A dataframe has no dates, only times at midnight.
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).removesuffix("t00:00:00")
