"""Users' plans and inputs, as JSON values."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from fanfold import limits
from fanfold.data.json_text import parse_json, parse_json_lines
from fanfold.data.readers import binary
from fanfold.data.readers.csv import read_csv, read_tsv
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.syntax import Malformed
from fanfold.data.text import check_size, decode_text, read_bytes
from fanfold.data.yaml_text import parse_yaml
from fanfold.errors import Invalid, Problem
from fanfold.inputs import omissions_of
from fanfold.values import encode
from fanfold.wording import counted, listed

_TEXT_FORMATS: dict[str, Callable[[str], Reading]] = {
    ".json": lambda text: Reading(parse_json(text)),
    ".jsonl": lambda text: Reading(parse_json_lines(text)),
    ".ndjson": lambda text: Reading(parse_json_lines(text)),
    ".csv": read_csv,
    ".tsv": read_tsv,
    ".yaml": lambda text: Reading(parse_yaml(text)),
    ".yml": lambda text: Reading(parse_yaml(text)),
    ".txt": Reading,
    ".md": Reading,
}
SUFFIXES = (*_TEXT_FORMATS, *binary.SUFFIXES)

_SHEET = re.compile(r"(?P<file>.*?\.xlsx)#(?P<sheet>.+)", re.I)


def read_data(path: Path | str) -> Any:
    """A plan or an input: a file in the format that its suffix names, a folder or a glob.

    Raises `Invalid`, and warns of anything that is left out. A run that is given a folder's rows
    has a failed row for each file that could not be read.
    """
    if path == "":  # As a `Path`, it would be this whole folder.
        raise Invalid(Problem("input_invalid", "path", "is empty; for this folder, write '.'"))
    reading = read_path(Path(path))
    for note in reading.notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return reading.value


def read_path(path: Path) -> Reading:
    """Only a path that the operator gave may come here."""
    if _names_many(path):
        from fanfold.data.readers.folder import read_folder

        with _refusing(str(path)):
            return read_folder(path.expanduser())
    if path.suffix and _file_and_sheet(path)[0].suffix.lower() not in SUFFIXES:
        glob = path.with_name(f"*{path.suffix}")
        message = f"is none of {', '.join(SUFFIXES)}; to read it as text, give a glob: '{glob}'"
        raise Invalid(Problem("file_type_unknown", str(path), message))
    return read_file(path)


def read_file(path: Path) -> Reading:
    file, sheet = _file_and_sheet(path)
    content = read_bytes(file, str(file), _limit(_suffix(str(file))))
    return read_content(str(file), content, sheet)


def read_message(path: Path) -> tuple[bytes, Reading | None]:
    """A queue's reader knows only JSON and text, so other formats are read, and become those."""
    suffix = _file_and_sheet(path)[0].suffix.lower()
    if not _names_many(path) and (suffix not in SUFFIXES or suffix in (".json", ".txt", ".md")):
        return read_bytes(path, str(path), limits.MESSAGE_BYTES), None
    reading = read_path(path)
    if failed := omissions_of(reading.value).failed:
        message = f"a message cannot say what it lacks; fix or leave out {failed[0].message}"
        raise Invalid(Problem(failed[0].code, str(path), message))
    is_document = suffix == ".pdf" and isinstance(reading.value, str)
    return reading.value.encode() if is_document else encode(reading.value), reading


def parse_data(name: str, content: bytes) -> Any:
    return read_content(name, content).value


def read_content(name: str, content: bytes, sheet: str | None = None) -> Reading:
    """A file's bytes. The name gives the format and is never opened, so a caller may choose it."""
    suffix = _suffix(name)
    if suffix in binary.SUFFIXES:
        check_size(name, content, _limit(suffix))
        with _refusing(name), binary.BinaryReader() as reader:
            return reader.read(suffix, content, Layout(sheet))
    text = decode_text(name, content, _limit(suffix))
    if not text.strip():
        raise Invalid(Problem("file_empty", name, "the file is empty"))
    try:
        with _refusing(name):
            return _TEXT_FORMATS[suffix](text)
    except Malformed as error:
        raise Invalid(error.problem(name, text)) from None


def describe(value: Any) -> str:
    """The count and the columns, by which a person can tell that a file was read as meant."""
    if isinstance(value, str):
        return f"a text of {counted(len(value), 'character')}"
    if isinstance(value, dict):
        return f"an object with {listed(list(value), 40) or 'no fields'}"
    if not isinstance(value, list):
        return "one value"
    if not value or not all(isinstance(item, dict) for item in value):
        return counted(len(value), "item")
    columns = list({name: None for row in value for name in row})
    names = f"{counted(len(columns), 'column')}: {listed(columns, 40)}"
    return f"{counted(len(value), 'row')} with {names}"


def _names_many(path: Path) -> bool:
    """A file's own name, such as [id].json, is no glob."""
    is_glob = re.search(r"[*?[{]", str(path)) and not os.path.lexists(_file_and_sheet(path)[0])
    return bool(is_glob) or (os.path.lexists(path) and path.is_dir())


def _file_and_sheet(path: Path) -> tuple[Path, str | None]:
    found = None if os.path.lexists(path) else _SHEET.fullmatch(str(path))
    return (Path(found["file"]), found["sheet"]) if found else (path, None)


def _suffix(name: str) -> str:
    # A pipe, such as /dev/stdin, has no suffix.
    suffix = PurePath(name).suffix.lower() or ".json"
    if suffix not in SUFFIXES:
        message = f"cannot read a {suffix} file; save it as one of {', '.join(SUFFIXES)}"
        raise Invalid(Problem("file_type_unknown", name, message))
    return suffix


def _limit(suffix: str) -> int:
    return limits.YAML_BYTES if suffix in (".yaml", ".yml") else limits.INPUT_BYTES


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as refusal:
        raise Invalid(Problem(refusal.code, name, str(refusal))) from None
