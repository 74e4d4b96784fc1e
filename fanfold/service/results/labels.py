"""The fields of an answer that are compared, and their values as people write them."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy.plan import Schema
from fanfold.policy.schema_parts import Parts, TooManyParts
from fanfold.policy.templates import ABSENT, Reference
from fanfold.values import as_text, decode, key_of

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


def closed_fields(schema: Schema | None) -> dict[str, list[Any]]:
    """The enums and booleans of an answer, with their values. Free text cannot be compared."""
    with suppress(TooManyParts):
        found = Parts(schema).labels() if schema else {}
        return {".".join(path) or WHOLE: values for path, values in found.items()}
    return {}


def require_field(values: Sequence[Any], name: str, option: str, of: str) -> None:
    if values and all(value_at(each, name) is ABSENT for each in values):
        names = {n for each in values[:100] for n in (each if isinstance(each, dict) else [WHOLE])}
        message = f"no {of} has {name[:100]!r}; {suggest(name, names)}"
        raise Invalid(Problem("value_invalid", option, message))


class Spelling:
    """Reads what a person wrote as one field's value, whatever its letter case and spacing."""

    def __init__(self, known: Iterable[Any]) -> None:
        """`known` has values that the field may have."""
        self._known = {identity(each): each for each in known if each is not None}
        self._kinds = set(map(type, self._known.values()))
        self._folded = {_folded(each): each for each in self._known.values()}

    def value(self, written: Any) -> Any:
        """Raises ValueError, with what was expected, if it cannot be of the field's type."""
        if (key := identity(written)) in self._known:
            return self._known[key]
        if (folded := _folded(written)) in self._folded:
            return self._folded[folded]
        if self._kinds <= {str}:
            return as_text(written).strip()
        if self._kinds == {bool}:
            if folded not in _BOOLEANS:
                raise ValueError("true or false")
            return _BOOLEANS[folded]
        try:
            return decode(written) if isinstance(written, str) else written
        except ValueError:
            if str in self._kinds:
                return written.strip()
            raise ValueError("a number" if self._kinds <= {int, float} else "JSON") from None


def _folded(value: Any) -> str:
    text = value if isinstance(value, str) else key_of(value).decode()
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
