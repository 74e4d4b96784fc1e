"""What a program gives to a map or a reduce, as it was at the call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from fanfold.codes import Code
from fanfold.errors import Invalid, Problem
from fanfold.folder_rows import as_files, as_texts
from fanfold.handles import take_handles, with_texts
from fanfold.inputs import FailedRow, InputRows, Omissions, in_place, omissions_of
from fanfold.service.python import frames
from fanfold.service.python.row_list import CallItems, RowList, with_origin
from fanfold.service.results.row import Row
from fanfold.values import encode


class Items:
    def __init__(self, items: Any, *, with_files: bool = False) -> None:
        if isinstance(items, InputRows):
            items = as_files(items) if with_files else as_texts(items)
        self.frame = items.frame if isinstance(items, RowList) else frames.copy(items)
        """The pandas or Polars table that the items came from, if they came from one."""
        self._omissions = omissions_of(items)
        sources, self._values = list[Any](), list[Any]()
        for index, item in enumerate(items := _iterable(items)):
            sources.append(item)
            self._values.append(_as_json(index, item))
        self.are_rows = bool(sources) and all(isinstance(item, Row) for item in sources)
        if not (self.are_rows or isinstance(items, Sequence)):
            # A generator may fill one object again and again, and then only the JSON is still true.
            for index, value in enumerate(self._values):
                if encode(_as_json(index, sources[index])) != encode(value):
                    sources[index] = value
        self.rows: list[Row] = sources if self.are_rows else self._as_rows(sources)

        if with_files:
            # JSON keeps a handle's text, but not where its bytes are.
            _, found = take_handles([row.source for row in self.rows])
            handles: dict[str, str] = {each: each for each in found}
            self._values = with_texts(self._values, lambda text: handles.get(text, text))

    def _as_rows(self, sources: list[Any]) -> list[Row]:
        def row(index: int, item: Any) -> Row:
            if isinstance(item, FailedRow):
                return Row(index, item.source, None, "failed", item.code)
            return Row(index, item, None, "completed", None)

        items, among = enumerate(in_place(sources, self._omissions.failed)), CallItems(self.frame)
        return [with_origin(row(index, item), (among, index)) for index, item in items]

    def input(self, order: Iterable[int], *, renumber: bool = False) -> InputRows:
        """The items as a run's input. An earlier call's rows are taken in this `order`."""
        if not self.are_rows:
            return InputRows(self._values, self._omissions)
        entries, failed = list[Any](), list[FailedRow]()
        for index in order:
            row, entry = self.rows[index], self._values[index]
            entry = entry | {"index": index} if renumber else entry
            if row.status == "completed":
                entries.append(entry)
            elif row.status != "skipped":  # A row that a stopped run never answered is missing too.
                code = row.error or Code.INTERRUPTED
                known = {name: value for name, value in entry.items() if name != "result"}
                message = f"the row came as failed, with {code}"
                failed.append(FailedRow(len(entries) + len(failed), known, code, message))
        return InputRows(entries, Omissions(failed, any(row.partial for row in self.rows)))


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
    if isinstance(item, Row):
        # A prompt may hold the whole row, and must be the same in a run that reuses its answer.
        unsaid = ("reused", *(name for name in ("votes", "rounds") if value[name] is None))
        return {name: each for name, each in value.items() if name not in unsaid}
    return value


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise PydanticSerializationError(f"a {type(value).__name__} is not JSON data")
    return value.tolist()


def _invalid(path: str, message: str) -> Invalid:
    return Invalid(Problem("input_invalid", path, message))
