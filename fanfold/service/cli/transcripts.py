"""A node's transcript for a person. What a step repeats of the one before it is shown once."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from fanfold.service.cli.terminal import Styled
from fanfold.service.cli.views import Lines, quoted
from fanfold.service.status.transcript import TranscriptStep
from fanfold.transcripts import Said
from fanfold.values import as_text

_TOLD: Final = ("settings", "instructions", "tools", "schema")
_KINDS = {"text_reasoning": "thinks", "function_call": "calls", "function_result": "returns"}


def lines(steps: Sequence[TranscriptStep]) -> Lines:
    if not steps:
        yield ["No request is recorded for this node."]
    for number, (before, step) in enumerate(zip([None, *steps], steps, strict=False), 1):
        pack = f", as id {step['pack_id']} of a pack" if "pack_id" in step else ""
        yield [
            Styled(f"{datetime.fromtimestamp(step['time']):%H:%M:%S} ", "dim"),
            Styled(f"Request {number}", "bold"),
            f" from {step['node_id']} to {step['model']}{pack}",
        ]
        for name in _TOLD:
            if before and step[name] and step[name] == before[name]:
                yield [Styled(f"  {name}: as before", "dim")]
            elif step[name]:
                yield from _block(name, as_text(step[name]))
        messages = step["messages"]
        if before and messages[: len(said := [*before["messages"], before["reply"]])] == said:
            yield [Styled("  all the messages above, and then:", "dim")]
            messages = messages[len(said) :]
        for message in messages:
            yield from _said(message["role"], message)
        if reply := step["reply"]:
            yield from _said("stored reply" if step["reused"] else "reply", reply)
        if step["error"] or step["finish"] not in ("stop", "tool_calls"):
            yield ["  ", Styled(step["error"] or f"finish reason: {step['finish']}", "yellow")]
        yield []


def _said(who: str, said: Said) -> Lines:
    for part in said["parts"]:
        kind = "" if part["type"] == "text" else _KINDS.get(part["type"], part["type"])
        yield from _block(" ".join(filter(None, (who, kind, part.get("tool")))), part["text"])


def _block(title: str, text: str) -> Lines:
    yield [Styled(f"  {title}:", "dim")]
    yield [quoted(text)]
