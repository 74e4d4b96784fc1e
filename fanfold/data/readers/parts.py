"""One table from the files of a folder or a glob."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from wcmatch import glob

from fanfold import limits
from fanfold.data.readers.reading import Reading, Unreadable, collect
from fanfold.wording import counted, listed

_GLOB = glob.GLOBSTAR | glob.BRACE | glob.NODIR | glob.FORCEUNIX
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


def find_parts(wanted: Path, declared: bool) -> list[Path]:
    """The parts in order. Unless they are declared, there are none if any file is not Parquet."""
    root = _root(wanted)
    pattern = "**" if root == wanted else wanted.relative_to(root).as_posix()
    names = []
    for name in glob.iglob(pattern, flags=_GLOB, root_dir=root):
        # Spark and its kin keep their own files, such as _SUCCESS, beside the parts.
        own = Path(name).parent.parts if Path(name).suffix else Path(name).parts
        if any(each.startswith("_") and "=" not in each for each in own):
            continue
        if not declared and not name.lower().endswith(".parquet"):
            return []
        names.append(name)
        if len(names) > limits.FOLDER_FILES:
            message = f"too many files; the limit is {limits.FOLDER_FILES:,}"
            raise Unreadable(message, "file_too_large")
    if declared and not names:
        raise Unreadable("there is no file here", "file_empty")
    if names and (root / "_delta_log").is_dir():
        raise Unreadable("a Delta table's files also hold deleted rows; export it as Parquet")
    parts = [root / name for name in sorted(names, key=_in_order)]
    # A link may lead out of the folder, and leaving it out would lose its rows.
    inside = root.resolve()
    if linked := [each.name for each in parts if not each.resolve().is_relative_to(inside)]:
        raise Unreadable(f"a part links to a file outside the folder: {listed(linked)}")
    return parts


def join_parts(wanted: Path, parts: list[Path], read: Callable[[Path], Reading]) -> Reading:
    root = _root(wanted)
    names = [part.relative_to(root) for part in parts]
    notes = [f"joined {counted(len(parts), 'part')}: {listed(names)}"]

    def rows() -> Iterator[dict[str, Any]]:
        first: tuple[Path, set[str]] | None = None
        for part, name, keys in zip(parts, names, _keys(names), strict=True):
            reading = read(part)
            notes.extend(f"{name}: {note}" for note in reading.notes)
            if not reading.value:
                continue
            columns = {*reading.value[0], *keys}
            first = first or (name, columns)
            if odd := sorted(columns ^ first[1]):
                message = f"{name} and {first[0]} differ in their columns ({listed(odd)})"
                raise Unreadable(f"{message}; give a glob that matches the parts of one table")
            added = {key: value for key, value in keys.items() if key not in reading.value[0]}
            yield from (row | added for row in reading.value)

    return Reading(collect(rows()), notes, is_table=True)


def _root(wanted: Path) -> Path:
    return next((each for each in (wanted, *wanted.parents) if each.is_dir()), Path())


def _in_order(name: str) -> list[str]:
    """Part 2 comes before part 10."""
    return [each.zfill(20) if each.isdigit() else each for each in re.split("([0-9]+)", name)]


def _keys(names: list[Path]) -> list[dict[str, Any]]:
    """A partitioned table keeps some columns only in its folders' names, such as year=2030."""
    pairs = [[each.split("=", 1) for each in name.parent.parts if "=" in each] for name in names]
    texts = {k for each in pairs for k, v in each if v != _NO_KEY and not _WHOLE.fullmatch(v)}
    return [
        {
            unquote(k): None if v == _NO_KEY else unquote(v) if k in texts else int(v)
            for k, v in each
        }
        for each in pairs
    ]
