"""Users' plans and inputs, as JSON values."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from msgspec.structs import replace

from fanfold import limits
from fanfold.data.json_text import parse_json, parse_json_lines
from fanfold.data.readers import binary
from fanfold.data.readers.csv import read_csv
from fanfold.data.readers.layout import check_applies, parse_layout
from fanfold.data.readers.reading import Layout, Reading, Unreadable
from fanfold.data.syntax import Malformed
from fanfold.data.text import check_size, decode_text, read_bytes
from fanfold.data.yaml_text import parse_yaml
from fanfold.errors import Invalid, Problem
from fanfold.folder_rows import PdfText, as_files, for_sending
from fanfold.handles import IMAGES, Handle
from fanfold.inputs import omissions_of
from fanfold.values import encode
from fanfold.wording import counted, listed, one_line

_TEXT_FORMATS: dict[str, Callable[[str], Any]] = {
    ".json": parse_json,
    ".jsonl": parse_json_lines,
    ".ndjson": parse_json_lines,
    ".yaml": parse_yaml,
    ".yml": parse_yaml,
    ".txt": str,
    ".md": str,
}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_TEXT_FORMATS, *_SEPARATORS, *binary.SUFFIXES, *IMAGES)
_TABLES = (*_SEPARATORS, *binary.WORKBOOKS, ".parquet")

_ROWS = ("header_row", "no_header", "last_row")
_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_TEXT_FORMATS, ("encoding",)),
    **dict.fromkeys(_SEPARATORS, (*_ROWS, "separator", "encoding")),
    **dict.fromkeys(binary.WORKBOOKS, (*_ROWS, "sheet")),
}
"""The fields of a `Layout` that apply to each format."""

_SHEET = re.compile(
    rf"(?P<file>.*?({'|'.join(map(re.escape, binary.WORKBOOKS))}))#(?P<sheet>.+)", re.I
)
UNDECLARED = Layout()


def read_data(
    path: Path | str,
    *,
    sheet: str | None = None,
    header_row: int | Sequence[int] | str | None = None,
    no_header: bool = False,
    last_row: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    parts: bool = False,
) -> Any:
    """A plan or an input: a file in the format that its suffix names, a folder or a glob.

    The keywords say what a table cannot show by itself, as the options of `fanfold run` do.
    Raises `Invalid`, and warns of anything that is left out. A run that is given a folder's rows
    has a failed row for each file that could not be read.
    """
    if path == "":  # As a `Path`, it would be this whole folder.
        raise Invalid(Problem("input_invalid", "path", "is empty; for this folder, write '.'"))
    layout = parse_layout(
        sheet=sheet,
        header_row=header_row,
        no_header=no_header,
        last_row=last_row,
        separator=separator,
        encoding=encoding,
        parts=parts,
    )
    reading = read_path(Path(path), layout)
    value = _unless_a_scan(str(path), reading)
    for note in reading.notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return value


def _unless_a_scan(name: str, reading: Reading) -> Any:
    """A program expects a PDF's text, and might put a scan's row into a prompt in its place."""
    if name.lower().endswith(".pdf") and isinstance(reading.value, dict):
        raise Invalid(Problem("file_empty", name, reading.notes[0]))
    return reading.value


def read_path(path: Path, layout: Layout = UNDECLARED, *, as_source: bool = False) -> Reading:
    """Only a path that the operator gave may come here."""
    if names_many(path):
        with _refusing(str(path)):
            return _read_many(path.expanduser(), layout, as_source)
    if path.suffix and _file_and_sheet(path)[0].suffix.lower() not in SUFFIXES:
        glob = path.with_name(f"*{path.suffix}")
        message = f"is none of {', '.join(SUFFIXES)}; to read it as text, give a glob: '{glob}'"
        raise Invalid(Problem("file_type_unknown", str(path), message))
    return read_file(path, layout)


def _read_many(path: Path, layout: Layout, as_source: bool) -> Reading:
    from fanfold.data.readers.folder import read_folder
    from fanfold.data.readers.parts import find_parts, join_parts

    if not (parts := find_parts(path, layout.parts)):
        check_applies(layout, (), str(path), "a folder or a glob, unless --parts makes it a table")
        return read_folder(path, as_source)
    if others := [part.name for part in parts if part.suffix.lower() not in _TABLES]:
        raise Unreadable(f"not every file is a table ({listed(others)}); give a glob of the parts")
    each = replace(layout, parts=False)
    with binary.BinaryReader() as reader:

        def read(part: Path) -> Reading:
            return _read(str(part), read_bytes(part, str(part), limits.INPUT_BYTES), each, reader)

        return join_parts(path, parts, read)


def table_files(path: Path, layout: Layout) -> list[Path]:
    """The file or the parts that `read_path` has read. A folder of texts has none."""
    from fanfold.data.readers.parts import find_parts

    if names_many(path):
        return find_parts(path.expanduser(), layout.parts)
    return [_file_and_sheet(path)[0]]


def read_file(path: Path, layout: Layout = UNDECLARED) -> Reading:
    file, sheet = _file_and_sheet(path)
    if sheet and layout.sheet not in (None, sheet):
        raise Invalid(Problem("input_invalid", str(path), "names one sheet, and --sheet another"))
    content = read_bytes(file, str(file), _limit(_suffix(str(file))))
    return read_content(str(file), content, replace(layout, sheet=sheet or layout.sheet))


def read_message(
    path: Path, layout: Layout = UNDECLARED, *, with_files: bool = False
) -> tuple[bytes, Reading | None]:
    """A queue's reader knows only JSON and text, so other formats are read, and become those."""
    suffix = _file_and_sheet(path)[0].suffix.lower()
    is_plain = suffix not in SUFFIXES or suffix in (".json", ".txt", ".md")
    if is_plain and layout == UNDECLARED and not names_many(path):
        return read_bytes(path, str(path), limits.MESSAGE_BYTES), None
    reading = read_path(path, layout)
    reading.value = for_sending(reading.value, with_files=with_files)
    if failed := omissions_of(reading.value).failed:
        message = f"a message cannot say what it lacks; fix or leave out {failed[0].message}"
        raise Invalid(Problem(failed[0].code, str(path), message))
    is_text = suffix in (*binary.DOCUMENTS, ".txt", ".md") and isinstance(reading.value, str)
    return reading.value.encode() if is_text else encode(reading.value), reading


def parse_data(name: str, content: bytes) -> Any:
    return _unless_a_scan(name, read_content(name, content))


def read_content(name: str, content: bytes, layout: Layout = UNDECLARED) -> Reading:
    """A file's bytes. The name gives the format and is never opened, so a caller may choose it."""
    with binary.BinaryReader() as reader:
        return _read(name, content, layout, reader)


def _read(name: str, content: bytes, layout: Layout, reader: binary.BinaryReader) -> Reading:
    suffix = _suffix(name)
    if layout != UNDECLARED:
        check_applies(layout, _OPTIONS.get(suffix, ()), name, f"a {suffix} file")
    if suffix in IMAGES:
        check_size(name, content, _limit(suffix))
        return Reading({"path": PurePath(name).name, "file": Handle.of("image", content)})
    if suffix in binary.SUFFIXES:
        check_size(name, content, _limit(suffix))
        with _refusing(name):
            if suffix == ".pdf":
                return _read_pdf(name, content, reader)
            if suffix in binary.DOCUMENTS:
                return reader.read_alone(name, content)
            return reader.read(suffix, content, layout)
    text = _decode(name, content, suffix, layout)
    if not text.strip():
        raise Invalid(Problem("file_empty", name, "the file is empty"))
    try:
        with _refusing(name):
            if suffix in _SEPARATORS:
                return read_csv(text, layout, _SEPARATORS[suffix])
            return Reading(_TEXT_FORMATS[suffix](text))
    except Malformed as error:
        raise Invalid(error.problem(name, text)) from None


def _read_pdf(name: str, content: bytes, reader: binary.BinaryReader) -> Reading:
    """A scan is taken as an image is. Any other PDF is a text that can also be seen."""
    row = {"path": PurePath(name).name, "file": Handle.of("pdf", content)}
    try:
        reading = reader.read_alone(name, content)
    except Unreadable as refusal:
        if refusal.code != "file_empty":
            raise
        return Reading(row, [str(refusal)], unless_sent=[str(refusal)])
    text = PdfText(reading.value)
    text.row, text.omissions = row, omissions_of(reading.value)
    return Reading(text, reading.notes, unless_sent=reading.notes)


def _decode(name: str, content: bytes, suffix: str, layout: Layout) -> str:
    try:
        return decode_text(name, content, _limit(suffix), layout.encoding)
    except Invalid as invalid:
        [problem] = invalid.problems
        # JSON and YAML may be a plan or a request's body, for which there is no such option.
        if problem.code != "file_not_utf8" or suffix not in (*_SEPARATORS, ".txt", ".md"):
            raise
        way_out = "or name its encoding, such as --encoding cp1252"
        raise Invalid(
            Problem(problem.code, problem.path, f"{problem.message}, {way_out}")
        ) from None


def as_sent(reading: Reading) -> Reading:
    """What a plan that sends `files` gets of it."""
    void = set(reading.unless_sent)
    notes = [note for note in reading.notes if note not in void]
    return replace(reading, value=as_files(reading.value), notes=notes)


def first_row(reading: Reading) -> str | None:
    """A table's first values beside their names, which shows a header that was misread."""
    if not (reading.is_table and reading.value):
        return None
    cells = reading.value[0].items()
    return listed([f"{name[:60]} = {one_line(encode(v).decode(), 50)}" for name, v in cells], 40)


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


def names_many(path: Path) -> bool:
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
