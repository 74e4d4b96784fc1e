"""Notices when the files that an app is loaded from change.

Other files are left out, because tools write theirs beside them, and a reload resets tools' state.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fanfold.specialists.folder.importer import imported_from

File = tuple[str, int, int]
"""A file's path, time and size."""

_AGENTS = ("agent.md", "claude.md")
_AT_TOP = (
    *(*_AGENTS, ".py", ".env"),
    *("agents.config.yaml", "agents.config.yml", "mcp.json", "host.json", "local.settings.json"),
)
_BY_FOLDER = {
    "agents": _AGENTS,
    "tools": (".py",),
    "workflows": (".py", ".yaml", ".yml", ".json"),
    "skills": ("skill.md",),
}
DEPTH = 4


class Edits:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen = self._look()

    def found(self) -> bool:
        """Whether a file has changed, come or gone since the last call."""
        before, self._seen = self._seen, self._look()
        # A folder that a tool has only now imported from has not been edited.
        return any(files != self._seen[folder] for folder, files in before.items())

    def _look(self) -> dict[Path | None, set[File]]:
        modules = (each for each in tuple(imported_from) if each.is_relative_to(self._root))
        found: dict[Path | None, set[File]] = {
            each: set(_files(str(each), (".py",), depth=0)) for each in modules
        }
        return found | {None: self._known_places()}

    def _known_places(self) -> set[File]:
        found = set(_files(str(self._root), _AT_TOP, depth=0))
        for entry in _entries(str(self._root)):
            if endings := _BY_FOLDER.get(entry.name.lower()):
                found.update(_files(entry.path, endings, DEPTH))
            elif entry.is_dir() and os.access(Path(entry.path, "__init__.py"), os.R_OK):
                found.update(_files(entry.path, (".py",), DEPTH))  # Tools may import the package.
        return found


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _files(folder: str, endings: tuple[str, ...], depth: int) -> Iterator[File]:
    for entry in _entries(folder):
        with suppress(OSError):  # An editor may be replacing the file.
            if entry.name.lower().endswith(endings) and entry.is_file():
                yield entry.path, entry.stat().st_mtime_ns, entry.stat().st_size
            elif depth and entry.is_dir() and not entry.name.startswith((".", "__pycache__")):
                yield from _files(entry.path, endings, depth - 1)
