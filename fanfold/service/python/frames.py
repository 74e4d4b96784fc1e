"""A program's objects as JSON values. pandas and Polars are used only if the program has them."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from fanfold.errors import Invalid, Problem


def records(items: Iterable[Any]) -> list[Any]:
    """The items, or a dataframe's rows as dicts. Iterating over a frame would give its columns."""
    frame: Any = items
    if hasattr(frame, "to_dicts"):
        return list(frame.to_dicts())
    if hasattr(frame, "to_pylist"):
        return list(frame.to_pylist())
    if hasattr(frame, "notna"):
        if frame.ndim == 2 and any(frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        if frame.ndim == 2 and not frame.columns.is_unique:
            raise _invalid("items", "has two columns of one name; rename one")
        known = frame.astype(object).where(frame.notna(), None)
        return list(known.to_dict("records") if frame.ndim == 2 else known)
    if isinstance(items, str | bytes | Mapping):
        raise _invalid("items", f"is one {type(items).__name__}; put it in a list")
    return list(items)


def as_json(items: list[Any]) -> list[Any]:
    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):  # NumPy's arrays and numbers have it.
            raise PydanticSerializationError(f"a {type(value).__name__} is not JSON data")
        return value.tolist()

    values = []
    for index, item in enumerate(items):
        try:
            values.append(to_jsonable_python(item, fallback=plain, by_alias=False))
        except ValueError as error:
            raise _invalid(f"items[{index}]", str(error)) from None
    return values


def _invalid(path: str, message: str) -> Invalid:
    return Invalid(Problem("input_invalid", path, message))
