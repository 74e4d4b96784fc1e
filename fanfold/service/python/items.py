"""What a program gives to a map or a reduce, as it was at the call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from fanfold.errors import Invalid, Problem
from fanfold.service.python import frames
from fanfold.service.python.row import Row, RowList
from fanfold.values import encode


class Items:
    def __init__(self, items: Any) -> None:
        self.frame = frames.copy(items)
        """The pandas or Polars table that has a row for each item, if they came from one."""
        if isinstance(items, RowList) and items.frame is not None:
            self.frame = frames.take(items.frame, [row.index for row in items])
        self.given: list[Any] = []
        self.values: list[Any] = []
        """The items as JSON values."""
        for index, item in enumerate(items := _iterable(items)):
            self.given.append(item)
            self.values.append(_as_json(index, item))
        self.are_rows = bool(self.given) and all(isinstance(item, Row) for item in self.given)
        if not (self.are_rows or isinstance(items, Sequence)):
            # A generator may fill one object again and again, and then only the JSON is still true.
            for index, value in enumerate(self.values):
                if encode(_as_json(index, self.given[index])) != encode(value):
                    self.given[index] = value


def _iterable(items: Any) -> Iterable[Any]:
    """Iterating over a table would give its columns, so this gives its rows as dicts."""
    if hasattr(items, "to_dicts"):
        return list(items.to_dicts())
    if hasattr(items, "to_pylist"):
        return list(items.to_pylist())
    if frames.is_pandas(items):
        if items.ndim == 2 and any(items.index.names):
            items = items.reset_index(allow_duplicates=True)
        if items.ndim == 2 and len(set(map(str, items.columns))) < len(items.columns):
            raise _invalid("items", "has two columns of one name; rename one")
        known = items.astype(object).where(items.notna(), None)
        return list(known.to_dict("records") if items.ndim == 2 else known)
    if hasattr(items, "collect"):
        raise _invalid("items", f"is a {type(items).__name__}; call its collect() first")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise _invalid("items", f"is one {type(items).__name__}; put it in a list")
    return items


def _as_json(index: int, item: Any) -> Any:
    try:
        value = to_jsonable_python(item, fallback=_from_numpy, by_alias=False)
        encode(value)  # Only this finds half of a surrogate pair.
    except ValueError as error:
        raise _invalid(f"items[{index}]", str(error)) from None
    return value


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise PydanticSerializationError(f"a {type(value).__name__} is not JSON data")
    return value.tolist()


def _invalid(path: str, message: str) -> Invalid:
    return Invalid(Problem("input_invalid", path, message))
