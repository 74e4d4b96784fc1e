"""The job that every contender does: one of 77 labels for each message.

It reads `messages.csv` and `prompt.md`, and writes `labels.json`.
"""

import csv
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

MODEL = "gpt-6-luna"
IN_FLIGHT, PACK = 32, 25
UNLIMITED = 10**9
RUBRIC = (Path(__file__).parent.parent / "rubric.md").read_text().strip()
ONE_LINE, *LINES = RUBRIC.splitlines()
MEANINGS = dict(line.removeprefix("- ").split(": ", 1) for line in LINES)
SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string", "enum": list(MEANINGS)}},
    "required": ["label"],
    "additionalProperties": False,
}
EXPLICIT = {"prompt_cache_options": {"mode": "explicit"}}
"""Without it, each request pays to cache its own message, which no other request will read."""


class Intent(BaseModel):
    model_config = ConfigDict(extra="forbid")
    label: Literal[*MEANINGS]


def prompt():
    return Path("prompt.md").read_text()


def marked(text):
    """A system message that ends with a mark for the provider's cache."""
    block = {"type": "text", "text": text, "prompt_cache_breakpoint": {"mode": "explicit"}}
    return {"role": "system", "content": [block]}


def read():
    with Path("messages.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(rows):
    labels = [{"id": row["id"], "label": row["label"]} for row in rows]
    Path("labels.json").write_text(json.dumps(labels))
