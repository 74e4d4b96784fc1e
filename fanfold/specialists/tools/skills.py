"""Skills: the model sees their names, and reads one when it needs it.

A skill's folder is scanned once. The model picks from that list, so no path of its own is opened.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from fanfold import limits
from fanfold.errors import suggest
from fanfold.specialists.catalog import ChatTool, Skill
from fanfold.specialists.tools.builtin import builtin
from fanfold.specialists.tools.handlers import BadArguments

_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "TEMP", "SYSTEMROOT")
"""All that a script gets of our environment, which holds keys."""


def listing(skills: Sequence[Skill]) -> str:
    if not skills:
        return ""
    lines = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
    return f"You have these skills. When one fits the task, call load_skill first.\n{lines}"


def tools(skills: Sequence[Skill]) -> list[ChatTool]:
    if not skills:
        return []
    folders = {skill.name: skill.folder for skill in skills}
    scan, scanning = cache(_scan), threading.Lock()

    def files(skill_name: str) -> dict[str, Path]:
        if skill_name not in folders:
            raise BadArguments(f"there is no such skill; {suggest(skill_name, folders)}")
        with scanning:  # A map's first items all ask at once, each on its own thread.
            return scan(folders[skill_name].resolve())

    def load_skill(skill_name: str) -> str:
        others = dict(files(skill_name))
        text = _read(others.pop(next(name for name in others if name.lower() == "skill.md")))
        return f"{text}\n\nFiles of this skill: {', '.join(others)}" if others else text

    def read_skill_resource(skill_name: str, resource_name: str) -> str:
        return _read(_pick(resource_name, files(skill_name)))

    async def run_skill_script(skill_name: str, script_name: str, args: Sequence[str] = ()) -> str:
        scripts = {
            name: path
            for name, path in files(skill_name).items()
            if name.startswith("scripts/") and name.endswith(".py")
        }
        return await _run(_pick(script_name, scripts), args, folders[skill_name])

    reading = (
        builtin("load_skill", "Read a skill's instructions and list its files.", load_skill),
        builtin("read_skill_resource", "Read one file of a skill.", read_skill_resource),
    )
    return [
        *(replace(each, read_only=True) for each in reading),
        builtin(
            "run_skill_script",
            "Run a Python file from a skill's scripts/ folder, and return what it prints.",
            run_skill_script,
            args="Command-line arguments.",
        ),
    ]


def _scan(folder: Path) -> dict[str, Path]:
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {
        name: path
        for name, path in found.items()
        if path.is_file()
        and not any(part.startswith((".", "__pycache__")) for part in name.split("/"))
        and (name.lower() == "skill.md" or path.resolve().is_relative_to(folder))
    }


def _pick(name: str, files: dict[str, Path]) -> Path:
    if path := files.get(name.removeprefix("./")):
        return path
    raise BadArguments(f"the skill has no such file; {suggest(name, files)}")


def _read(path: Path) -> str:
    if path.stat().st_size > limits.SKILL_FILE_BYTES:
        raise BadArguments(f"{path.name} is larger than {limits.SKILL_FILE_BYTES:,} bytes")
    return path.read_text(encoding="utf-8-sig")


async def _run(script: Path, args: Sequence[str], folder: Path) -> str:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-X", "utf8", str(script), *args),
        cwd=folder,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}: {errors.decode(errors='replace')}")
    return output.decode(errors="replace")
