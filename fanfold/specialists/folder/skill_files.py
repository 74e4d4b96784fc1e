"""Finding skills: folders that hold a `SKILL.md`, up to two levels under `skills/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import ConfigDict, Field

from fanfold.errors import Problem
from fanfold.specialists.catalog import Skill
from fanfold.specialists.folder.keys import Keys, Text
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source


class _SkillKeys(Keys):
    # Skills are shared between products, each with keys of its own.
    model_config = ConfigDict(extra="ignore")

    name: Text = Field(max_length=64)
    description: Text = Field(max_length=1024)


def load_skills(report: Report) -> dict[str, Skill | None]:
    """The skills by their folders' names. None stands for a broken one."""
    skills: dict[str, Skill | None] = {}
    top = report.find(report.root, "skills") if report.is_app else None
    for file in _files(report, top, depth=0) if top else ():
        source, folder = Source(report, file), file.parent
        skill = None
        if keys := source.check(_SkillKeys):
            skill = Skill(keys.name, keys.description, folder)
            if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", keys.name):
                source.error(
                    "value_invalid", ("name",), "use lowercase letters, digits and hyphens"
                )
            elif keys.name == "data-driven-workflows":
                source.error("name_reserved", ("name",), "the name is reserved; choose another")
            elif folder.name in skills or any(s and s.name == keys.name for s in skills.values()):
                message = "another skill has this name or folder name; rename one"
                source.error("skill_duplicate", ("name",), message)
        skills[folder.name] = skill
    return skills


def _files(report: Report, folder: Path, depth: int) -> Iterator[Path]:
    if file := report.find(folder, "skill.md"):
        yield file
    elif depth < 2:
        for child in filter(Path.is_dir, report.entries(folder)):
            found = list(_files(report, child, depth + 1))
            if not found and depth == 0:
                message = "not a skill: there is no SKILL.md in it or one level below"
                report.notices.append(Problem("skill_not_found", report.name(child), message))
            yield from found
