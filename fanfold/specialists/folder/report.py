"""What is wrong with an app's files, gathered as they are found."""

from dataclasses import dataclass, field
from pathlib import Path

from fanfold.errors import Problem


@dataclass
class Report:
    """Loading goes on past a mistake, so that the author hears of all of them at once."""

    root: Path
    problems: list[Problem] = field(default_factory=list)
    notices: list[Problem] = field(default_factory=list)
    key_variables: list[str] = field(default_factory=list)
    """The variables that `models:` names as holding keys. No file may show them to a model."""
    is_app: bool = True
    """If it is not, its folders and `mcp.json` are another project's, and are not read."""

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def entries(self, folder: Path, *names: str) -> list[Path]:
        """A folder's entries other than dotfiles, or only `names`, in any letter case."""
        try:
            found = sorted(folder.iterdir()) if folder.is_dir() else []
        except OSError as error:
            self.problems.append(Problem("file_unreadable", self.name(folder), str(error.strerror)))
            return []
        if names:
            return [path for path in found if path.name.lower() in names]
        return [path for path in found if not path.name.startswith(".")]

    def find(self, folder: Path, *names: str) -> Path | None:
        found = self.entries(folder, *names)
        for other in found[1:]:
            message = f"{self.name(found[0])} exists too; keep one"
            self.problems.append(Problem("file_duplicate", self.name(other), message))
        return found[0] if found else None

    def inside(self, name: str) -> list[Path]:
        """What one of the app's own folders holds."""
        folder = self.is_app and self.find(self.root, name)
        return self.entries(folder) if folder else []
