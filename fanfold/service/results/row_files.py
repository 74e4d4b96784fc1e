"""A map's answers as a folder, with a file for each row."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from fanfold.errors import Invalid, Problem, suggest
from fanfold.handles import IMAGES
from fanfold.service.results.row import Row, fields
from fanfold.values import as_text

MARKER = ".fanfold-output"
"""Only a folder that has this file is written to again, so no original is ever replaced."""
_FIELD = re.compile(r"\{([^\W\d][^{}/]*)\}")
_UNSAFE = re.compile(r"(^|/)(\.|/|$)|[\\\0-\x1f]")
"""A name that could leave the folder on some system, or reach a hidden file such as `.env`."""
_NEVER_TEXT = (".pdf", ".docx", ".pptx", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", *IMAGES)


class Filled(NamedTuple):
    files: int
    unwritten: list[str]
    """The files of which some part has no answer."""


@dataclass
class _File:
    name: str
    draft: Path
    parts_left: int
    is_whole: bool = True


@dataclass(frozen=True)
class RowFiles:
    folder: Path
    name: str
    """Each file's path in the folder, with fields of its row in braces."""

    @classmethod
    def named_by(cls, text: str) -> Self | None:
        """`out/` and `out/{id}.txt` each name one, and any other text names a single file."""
        text = f"{text}{{path}}" if text.endswith("/") else text
        if not (field := _FIELD.search(text)):
            return None
        start = text.rfind("/", 0, field.start()) + 1
        return cls(Path(text[:start]).expanduser(), text[start:])

    def __str__(self) -> str:
        return str(self.folder / self.name)

    def check(self, *, is_trial: bool) -> None:
        if not self.folder.resolve().parent.is_dir() or self.folder.is_file():
            raise self._refusal(f"{self.folder} cannot be made as a folder")
        is_own = (self.folder / MARKER).exists() and not is_trial
        if self.folder.exists() and any(self.folder.iterdir()) and not is_own:
            raise self._refusal(f"{self.folder} already has files; name a new folder")

    async def write(self, pages: AsyncIterator[list[Row]]) -> Filled:
        """No file changes unless every row has a safe name of its own."""
        self.folder.mkdir(exist_ok=True)
        (self.folder / MARKER).touch()
        files: dict[str, _File] = {}
        with TemporaryDirectory(dir=self.folder, prefix=".fanfold-") as drafts:
            async for page in pages:
                for row in page:
                    self._add(row, files, Path(drafts))
            whole = [each for each in files.values() if each.is_whole and not each.parts_left]
            for each in whole:
                (self.folder / each.name).parent.mkdir(parents=True, exist_ok=True)
                each.draft.replace(self.folder / each.name)
        unwritten = [each.name for each in files.values() if each.parts_left or not each.is_whole]
        for name in unwritten:
            (self.folder / name).unlink(missing_ok=True)  # It would pass for this run's.
        return Filled(len(whole), unwritten)

    def _add(self, row: Row, files: dict[str, _File], drafts: Path) -> None:
        source = fields(row.source, "item")
        name = self._name_of(row, {"index": row.index} | source)
        parts = source["parts"] if "part" in source and type(source.get("parts")) is int else 1
        # Some file systems ignore letter case.
        file = files.setdefault(name.casefold(), _File(name, drafts / str(len(files)), parts))
        if row.status != "completed":
            file.is_whole = False
            return
        if file.name != name or not file.parts_left:
            raise self._refusal(f"several rows are named {name!r}; add {{index}} to the name")
        file.parts_left -= 1
        text = as_text(row.result).rstrip("\n") + ("\n\n" if file.parts_left else "\n")
        with file.draft.open("ab") as draft:
            draft.write(text.encode())

    def _name_of(self, row: Row, source: dict[str, Any]) -> str:
        def value(field: re.Match[str]) -> str:
            if source.get(field[1]) is None:
                message = f"row {row.index} has no {field[1]!r}; {suggest(field[1], source)}"
                raise self._refusal(message)
            return as_text(source[field[1]])

        name = _FIELD.sub(value, self.name)
        name += ".md" if PurePosixPath(name).suffix.lower() in _NEVER_TEXT else ""
        inside = self.folder.resolve()
        if _UNSAFE.search(name) or not (inside / name).resolve().is_relative_to(inside):
            message = f"row {row.index}'s name {name[:200]!r} is hidden, or leaves the folder"
            raise self._refusal(message)
        return name

    def _refusal(self, message: str) -> Invalid:
        return Invalid(Problem("output_invalid", str(self), message))
