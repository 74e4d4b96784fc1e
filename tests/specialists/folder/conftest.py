from itertools import count
from textwrap import dedent

import pytest

from fanfold import Invalid
from fanfold.specialists.folder.loading import load


class Folder:
    """An app folder that starts with a bare `main` agent."""

    def __init__(self, root):
        self.root = root
        self.agent("main")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return self

    def agent(self, slug, keys="", body="Help."):
        """`keys` start on line 4."""
        head = f"name: {slug}\ndescription: About {slug}\n{dedent(keys).strip()}"
        return self.write(f"{slug}.agent.md", f"---\n{head}\n---\n{body}\n")

    def load(self, **env):
        return load(self.root, env)

    def main(self, **env):
        return self.load(**env).agents["main"]

    def problems(self, **env):
        with pytest.raises(Invalid) as refusal:
            self.load(**env)
        return {problem.path: problem.message for problem in refusal.value.problems}

    def notices(self, **env):
        return {notice.path: notice.message for notice in self.load(**env).notices}


@pytest.fixture
def new_folder(tmp_path):
    numbers = count()
    return lambda: Folder(tmp_path / f"app{next(numbers)}")


@pytest.fixture
def folder(new_folder):
    return new_folder()
