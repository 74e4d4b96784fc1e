"""The job that every contender does: a refund for each support ticket, and their total.

It reads `tickets.json`, and writes `refunds.json` and `total.json`. With the argument `tools`, a
refund also depends on the ticket's order, which the model must look up.
"""

import json
import sys
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

MODEL = "gpt-4.1-mini"  # Every contender knows this model's prices and window.
IN_FLIGHT = 32
UNLIMITED = 10**9
MAP = "Say what went wrong in this ticket, and how many cents to refund.\nOrder {id}: {text}"
REDUCE = "Add up these refunds:\n"
TOOLS = "tools" in sys.argv


class Refund(BaseModel):
    model_config = ConfigDict(extra="forbid")
    finding: str = Field(description="What went wrong")
    cents: int = Field(description="The refund")


class Total(BaseModel):
    model_config = ConfigDict(extra="forbid")
    cents: int


def look_up(order: int) -> str:
    """Say what an order cost."""
    return f"It cost {read('orders.json')[order]} cents."


def tickets_with_orders():
    """A library with no tool calling fetches first, and puts the order in the prompt."""
    return [row | {"text": f"{row['text']}\n{look_up(row['id'])}"} for row in read("tickets.json")]


@cache
def read(name):
    return json.loads(Path(name).read_text())


def write(refunds, total):
    rows = [{"id": row["id"], "cents": row["cents"]} for row in refunds]
    Path("refunds.json").write_text(json.dumps(rows))
    Path("total.json").write_text(json.dumps({"cents": total}))
