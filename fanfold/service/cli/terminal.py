"""Everything that a command prints passes through here, so that text stays text."""

import os
import re
import shlex
import sys
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import typer
from msgspec.json import format as indented

from fanfold.values import encode

# Controls move the cursor or retitle the window, and direction overrides reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Styled(NamedTuple):
    text: str
    style: str
    """`bold`, `dim` or a colour."""


Part = str | Styled


def safe(text: str) -> str:
    """Controls become escapes of the kind that JSON uses, so JSON stays what it was."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def text_of(part: Part) -> str:
    return safe(part if isinstance(part, str) else part.text)


def _painted(part: Part) -> str:
    if isinstance(part, str) or os.environ.get("NO_COLOR"):
        return text_of(part)
    if part.style in ("bold", "dim"):
        return typer.style(text_of(part), bold=part.style == "bold", dim=part.style == "dim")
    return typer.style(text_of(part), fg=part.style)


def columns(rows: Sequence[Sequence[Part]], indent: str = "") -> Iterator[list[Part]]:
    widths = [max(len(text_of(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        line: list[Part] = [indent]
        for cell, width in zip(row, widths, strict=True):
            line += [cell, " " * (width - len(text_of(cell)) + 2)]
        while line and not text_of(line[-1]).strip():
            line.pop()
        yield line


class Terminal:
    """Results go to standard output; progress, hints and errors to standard error."""

    def __init__(self, folder: Path, as_json: bool) -> None:
        self.folder = folder
        self.as_json = as_json
        self.out: TextIO = sys.stdout

    def reserve(self) -> None:
        """Keep standard output to ourselves: what users' tools print goes to standard error."""
        self.out = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    @contextmanager
    def reserved(self) -> Iterator[None]:
        original = sys.stdout
        self.reserve()
        try:
            yield
        finally:
            original.flush()
            os.dup2(self.out.fileno(), 1)
            self.out.close()
            self.out = sys.stdout = original

    def say(self, *parts: Part, end: str = "\n") -> None:
        typer.echo("".join(map(_painted, parts)) + end, self.out, nl=False)

    def note(self, *parts: Part) -> None:
        typer.echo("".join(map(_painted, parts)), sys.stderr)

    def json(self, value: Any, indent: int = 2) -> None:
        self._json_text(indented(encode(value), indent=indent) + b"\n")

    async def json_pieces(self, pieces: AsyncIterable[bytes]) -> None:
        async for piece in pieces:
            self._json_text(piece)

    def _json_text(self, text: bytes) -> None:
        self.out.buffer.write(safe(text.decode()).encode())
        self.out.flush()

    def report(self, value: Any, lines: Iterable[Sequence[Part]]) -> None:
        """`value` under `--json`, else `lines`."""
        if self.as_json:
            self.json(value)
        else:
            self.say(*(part for line in lines for part in (*line, "\n")), end="")

    def command(self, *words: str) -> Styled:
        """A command that can be pasted, for the same app."""
        elsewhere = () if self.folder == Path() else ("--app", str(self.folder))
        return Styled(shlex.join(("fanfold", *words, *elsewhere)), "cyan")
