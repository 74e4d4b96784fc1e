"""Rows as pandas and Polars tables. Those libraries are used only if the program has them."""

from collections.abc import Sequence
from dataclasses import asdict, is_dataclass, replace
from importlib import import_module
from itertools import groupby
from typing import Any, Protocol

from pydantic import BaseModel

from fanfold.data.writers.table import Columns
from fanfold.service.results.row import PREFIXES, Row, parts


class Frame(Protocol):
    """One of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, int]: ...


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def _is_polars(value: Any) -> bool:
    return hasattr(value, "to_dicts")


def copy(items: Any) -> Any:
    """A table that later edits do not reach, or None if the items are no pandas or Polars table."""
    if is_pandas(items):
        return (items if items.ndim == 2 else items.to_frame("item")).copy()
    return items.clone() if _is_polars(items) else None


def take(frame: Any, positions: list[int]) -> Any:
    if frame is None:
        return None
    return frame.iloc[positions] if is_pandas(frame) else frame[positions, :]


def gather(places: list[tuple[Any, int]]) -> Any:
    """One table of the row at each position of each table, or None unless all are of one kind."""
    runs = (list(run) for _, run in groupby(places, key=lambda place: id(place[0])))
    taken = [take(run[0][0], [position for _, position in run]) for run in runs]
    if len(taken) == 1:
        return taken[0]
    if all(map(is_pandas, taken)):
        return import_module("pandas").concat(taken)
    if all(map(_is_polars, taken)):
        return import_module("polars").concat(taken, how="diagonal_relaxed")
    return None


def to_pandas(found: Sequence[Row], sources: Any, empty_columns: Sequence[str]) -> Any:
    """If `sources` is a pandas table with a row for each, its index, columns and types are kept."""
    pandas = import_module("pandas")

    def typed(cells: list[Any]) -> Any:
        # pandas would turn whole numbers with a gap into floats, which round a long id.
        return pandas.array(cells) if set(map(type, cells)) == {int, type(None)} else cells

    own = list(sources.columns) if is_pandas(sources) else None
    names, columns = _columns(found, own, empty_columns)
    table = pandas.DataFrame({name: typed(cells) for name, cells in columns.items()})
    if own is None:
        return table
    labels = [old if str(old) == new else new for old, new in zip(own, names, strict=True)]
    sources = sources.set_axis(labels, axis=1)
    return pandas.concat([sources.reset_index(drop=True), table], axis=1).set_axis(sources.index)


def to_polars(found: Sequence[Row], sources: Any, empty_columns: Sequence[str]) -> Any:
    own = sources.columns if _is_polars(sources) else None
    names, columns = _columns(found, own, empty_columns)
    table = import_module("polars").DataFrame(columns, strict=False)
    if own is None:
        return table
    return sources.rename(dict(zip(own, names, strict=True))).hstack(table)


def _columns(
    found: Sequence[Row], own: Sequence[Any] | None, empty_columns: Sequence[str]
) -> tuple[list[str], dict[str, list[Any]]]:
    """An export's columns. Of a table's `own`, which stand for the sources, only the names."""
    table, rows = Columns(PREFIXES), []
    table.expect(0, *map(str, own or ()))
    for row in found:
        source = _plain(row.source) if own is None else None
        rows.append(parts(replace(row, source=source, result=_plain(row.result))))
        table.note(rows[-1])
    table.expect(1, *empty_columns)
    table.expect(2, "status", "error")
    cells, kept = list(map(table.cells, rows)), len(own or ())
    added = list(enumerate(table.columns))[kept:]
    return table.columns[:kept], {name: [row[n] for row in cells] for n, name in added}


def _plain(value: Any) -> Any:
    """Unlike JSON, this keeps a date a date."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    return {str(key): each for key, each in value.items()} if isinstance(value, dict) else value
