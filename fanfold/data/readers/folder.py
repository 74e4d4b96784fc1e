"""The texts, documents and images of a folder or a glob, as `[{path, text, file}]`."""

import codecs
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import rignore
from wcmatch import glob

from fanfold import limits
from fanfold.codes import Code
from fanfold.data.readers.binary import DOCUMENTS, WEB_PAGES, WORKBOOKS, BinaryReader
from fanfold.data.readers.document import Document
from fanfold.data.readers.reading import Reading, Unreadable, collect, too_large
from fanfold.data.text import decode_text
from fanfold.errors import Invalid
from fanfold.folder_rows import FolderRows
from fanfold.handles import IMAGES, Handle
from fanfold.inputs import FailedRow, Omissions
from fanfold.values import well_formed
from fanfold.wording import counted, listed

_GLOB = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.FORCEUNIX
_SNIFFED = 8000
"""As in Git, a file is binary if it has a zero byte among this many."""
_MEANT_TO_BE_READ = (
    *(".doc", ".odt", ".rtf", ".pages", ".epub", ".msg", ".eml", ".txt", ".md"),
    *(".numbers", ".parquet", ".csv", ".tsv", ".ppt", ".odp"),
)
"""People write these to be read, so one that cannot be is missing. Other binaries are left out."""
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_SOURCE = "#source"
"""After a glob, this asks for web pages and e-mail as they are written."""


def read_folder(wanted: Path, as_source: bool) -> Reading:
    root, pattern = (wanted, "**") if wanted.is_dir() else _split(wanted)
    as_source |= pattern.endswith(_SOURCE)
    folder = _Folder(root.resolve(), pattern.removesuffix(_SOURCE), as_source)
    with BinaryReader() as reader:
        files = collect(folder.texts(reader))
    unread = {f"could not read {row.message}": row.source["path"] for row in folder.failed}
    unless_sent = [note for note, path in unread.items() if path in folder.handles]
    notes = [
        *unread,
        *(
            f"left out {len(names):,} {why}: {listed(names)}"
            for why, names in folder.left_out.items()
        ),
    ]
    if folder.web_pages:
        pages = counted(folder.web_pages, "web page")
        way_out = f"to keep them, give '{root / pattern}{_SOURCE}'"
        notes.append(f"left out the markup and scripts of {pages}; {way_out}")
    for row in (*files, *(row.source for row in folder.failed)):
        if handle := folder.handles.get(row["path"]):
            row["file"] = handle
    if images := [row["path"] for row in files if "text" not in row]:
        count = counted(len(images), "image")
        notes.append(f"only a plan with `files` takes its {count}: {listed(images)}")
        unless_sent.append(notes[-1])
    if not (files or folder.handles):
        raise Unreadable("; ".join(["there is no text file here", *notes[:10]]), "file_empty")
    omissions = Omissions(folder.failed, left_out=dict(folder.left_out))
    return Reading(FolderRows(files, omissions), notes, unless_sent=unless_sent)


def _split(wanted: Path) -> tuple[Path, str]:
    """The folder before the first wildcard, and the pattern from there on."""
    root = next((parent for parent in wanted.parents if parent.is_dir()), Path())
    pattern = wanted.relative_to(root)
    if not glob.is_magic(pattern.parts[0], flags=_GLOB):
        raise Unreadable(f"there is no {root / pattern.parts[0]}", "file_unreadable")
    return root, pattern.as_posix()


class _Folder:
    def __init__(self, root: Path, pattern: str, as_source: bool) -> None:
        self._root = root
        self._kept_as_source = (*WEB_PAGES, ".eml") if as_source else ()
        self._matches = glob.compile(pattern, flags=_GLOB).match
        self._depth = None if "**" in pattern else pattern.count("/") + 1
        self._names_kinds = bool(Path(pattern).suffix.strip(".*"))
        """A glob such as `*.bin` asks for each such file, so none is left out as a stray binary."""
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)
        self.failed: list[FailedRow] = []
        self.handles: dict[str, Handle] = {}
        self.web_pages = 0
        self._read = 0

    def texts(self, reader: BinaryReader) -> Iterator[dict[str, str]]:
        for name in self._names(self._root, "", self._not_ignored()):
            try:
                if (suffix := Path(name).suffix.lower()) in (*IMAGES, ".pdf"):
                    kind = "pdf" if suffix == ".pdf" else "image"
                    self.handles[name] = Handle.of(kind, self._root / name)
                if suffix in IMAGES:
                    self._read += 1
                    yield {"path": name}
                elif document := self._document(name, reader):
                    self._read += 1
                    self.failed += document.failed_rows(name, self._read + len(self.failed))
                    yield {"path": name, "text": document.text}
            except OSError as error:
                self._fail(name, error.strerror)
            except Invalid as invalid:
                self._fail(name, invalid.problems[0].message)
            except Unreadable as refusal:
                if refusal.code == "file_too_large":
                    raise Unreadable(f"{name}: {refusal}", refusal.code) from None
                if refusal.code != "file_empty":  # Only a PDF without text can still be seen.
                    self.handles.pop(name, None)
                self._fail(name, refusal)

    def _fail(self, name: str, why: object) -> None:
        index, name = self._read + len(self.failed), well_formed(name)
        self.failed.append(FailedRow(index, {"path": name}, Code.FILE_UNREADABLE, f"{name}: {why}"))

    def _not_ignored(self) -> set[str]:
        in_repository = any((each / ".git").exists() for each in (self._root, *self._root.parents))
        # Only files in the tree decide, so that the same folder gives everyone the same input.
        walk = rignore.walk(
            self._root,
            ignore_hidden=True,
            read_ignore_files=False,
            read_global_git_ignore=False,
            read_parents_ignores=in_repository,
            require_git=in_repository,
            follow_links=False,
            max_depth=self._depth,
        )
        paths: set[str] = set()
        while len(paths) <= limits.FOLDER_FILES + 1:
            try:
                paths.add(str(next(walk)))
            except StopIteration:
                return paths
            except (OSError, ValueError):
                continue  # `_names` meets the same entry, and says what is wrong with it.
        message = f"too many files and folders; the limit is {limits.FOLDER_FILES:,}"
        raise Unreadable(f"{message}, so name a folder further down", "file_too_large")

    def _names(self, folder: Path, prefix: str, kept: set[str]) -> Iterator[str]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self._fail(prefix or ".", error.strerror)
            return
        for entry in entries:
            name = prefix + entry.name
            is_folder = os.path.isdir(entry)  # noqa: PTH112 (`entry.is_dir` raises for a looped link.)
            in_reach = name.count("/") + 1 != self._depth if is_folder else self._matches(name)
            if not in_reach:
                continue
            if why := _why_left_out(entry, kept):
                self.left_out[why].append(well_formed(name) + "/" * is_folder)
            elif well_formed(name) != name:
                self._fail(name, "its name is not UTF-8; rename it")
            elif is_folder:
                yield from self._names(Path(entry), f"{name}/", kept)
            else:
                yield name

    def _document(self, name: str, reader: BinaryReader) -> Document | None:
        suffix = Path(name).suffix.lower()
        is_converted = suffix in (*DOCUMENTS, *WORKBOOKS) and suffix not in self._kept_as_source
        with (self._root / name).open("rb") as file:
            content = file.read(_SNIFFED)
            if b"\0" in content and not is_converted and content[:2] not in _UTF_16:
                if self._names_kinds or suffix in _MEANT_TO_BE_READ:
                    raise Unreadable("this is not UTF-8 text; save it as that, or as a PDF")
                self.left_out["binary"].append(name)
                return None
            if len(content) == _SNIFFED:
                content += file.read(limits.INPUT_BYTES)
        if len(content) > limits.INPUT_BYTES:
            raise too_large()
        if not is_converted:
            return Document(decode_text(name, content, limits.INPUT_BYTES))
        if suffix in WEB_PAGES:
            self.web_pages += 1
        return reader.document(suffix, content)


def _why_left_out(entry: os.DirEntry[str], kept: set[str]) -> str | None:
    if entry.name.startswith("."):
        return "hidden"
    if entry.name.lower() == "local.settings.json":
        return "with keys"  # This is the `.env` of Azure Functions.
    # A link may lead out of the folder, or to a file that is hidden or ignored.
    if entry.is_symlink():
        return "linked"
    if entry.path not in kept and well_formed(entry.name) == entry.name:
        return "ignored"
    return None if entry.is_file() or entry.is_dir() else "special"
