"""Rows on their way to a file. They wait on disk, because the last row may still add a column."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, count
from typing import IO, Any

from fanfold import limits
from fanfold.errors import Invalid, Problem
from fanfold.values import decode, encode

Parts = Sequence[Mapping[str, Any]]


class Columns:
    """The columns of rows whose parts stand side by side. Note every row before reading any."""

    def __init__(self, prefixes: Sequence[str]) -> None:
        """`prefixes` has one for each part, to rename its columns whose names are taken.

        A part without a prefix has the first claim to its names.
        """
        self._prefixes = prefixes
        self._keys: list[dict[str, None]] = [{} for _ in prefixes]

    def note(self, parts: Parts) -> None:
        for keys, part in zip(self._keys, parts, strict=True):
            keys.update(dict.fromkeys(part))

    def cells(self, parts: Parts) -> list[Any]:
        """A value for every column: None, if the row was given none."""
        return [part.get(key) for keys, part in zip(self._keys, parts, strict=True) for key in keys]

    def expect(self, part: int, *keys: str) -> None:
        """Give a part these columns if no row has given it any."""
        self._keys[part] = self._keys[part] or dict.fromkeys(keys)

    @cached_property
    def columns(self) -> list[str]:
        """No two differ only in letter case, which SQL and Excel ignore."""
        keys = [(self._prefixes[n], key) for n, part in enumerate(self._keys) for key in part]
        names, taken = [""] * len(keys), {""}

        def claim(column: int, wishes: Iterable[str]) -> None:
            names[column] = next((name for name in wishes if name.casefold() not in taken), "")
            taken.add(names[column].casefold())

        for column in sorted(range(len(keys)), key=lambda column: bool(keys[column][0])):
            claim(column, [keys[column][1]])
        for column, (prefix, key) in enumerate(keys):
            if not names[column]:
                name = prefix + (key or "unnamed")
                claim(column, chain([name], (f"{name}_{n}" for n in count(2))))
        return names


class SpooledTable(Columns):
    def __init__(self, spool: IO[bytes], prefixes: Sequence[str]) -> None:
        super().__init__(prefixes)
        self._spool = spool
        self._offsets = array("Q")

    @property
    def count(self) -> int:
        return len(self._offsets)

    def add(self, rows: Iterable[Parts]) -> None:
        for parts in rows:
            self.note(parts)
            self._offsets.append(self._spool.tell())
            self._spool.write(encode(parts) + b"\n")
        check_width(sum(map(len, self._keys)))

    def select(self, positions: Iterable[int] | None) -> None:
        """Keep only these rows, in this order, or for None all of them. Every column stays."""
        if positions is not None:
            self._offsets = array("Q", (self._offsets[each] for each in positions))

    def __iter__(self) -> Iterator[list[Any]]:
        for offset in self._offsets:
            self._spool.seek(offset)
            yield self.cells(decode(self._spool.readline()))

    def objects(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self)


def check_width(columns: int) -> None:
    if columns > limits.TABLE_COLUMNS:
        message = f"needs over {limits.TABLE_COLUMNS:,} columns; read the run's status as JSON"
        raise Invalid(Problem("export_too_wide", "the table", message))
