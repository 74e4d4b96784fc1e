"""What a map's requests share grows otherwise than its items do.

The whole run writes it to the provider's cache once, and a pack carries it once for many items.
"""

from collections import defaultdict
from math import ceil
from statistics import fmean
from typing import NamedTuple

from fanfold.logs import Entry
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store, scan_logs


class Growth(NamedTuple):
    """How many times the trial's figure the whole run's would be."""

    calls: float
    tokens: float
    cost: float


async def priced_prefixes(store: Store, run: Run) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    async for entry in scan_logs(store.logs, run.id, ["prefix_priced"]):
        found[NodeId.parse(entry.get("node_id", "")).task].append(entry)
    return found


def growth_of_map(task: TaskProgress, scale: float, prefixes: list[Entry]) -> Growth:
    """The whole run has `scale` times the trial's items."""
    usage, pack, items = task.usage, task.vertex.pack, task.counts.completed + task.counts.failed
    if not (replies := usage.bought_replies + usage.reused_replies):
        return Growth(scale, scale, scale)
    requests = replies * scale
    # More requests than that show that the window or the output cap sets the size of a pack.
    if pack > 1 and usage.bought_replies <= ceil(items / pack):
        requests = ceil(items * scale / pack)
    if usage.reused_replies or not (prefixes and usage.cost):
        return Growth(requests / replies, scale, scale)
    tokens, paid, first, later = (
        fmean(each[name] for each in prefixes) for name in ("tokens", "paid", "first", "later")
    )
    whole_tokens = (usage.total_tokens - tokens * len(prefixes)) * scale + tokens * requests
    whole_cost = (usage.cost - paid * len(prefixes)) * scale + first + later * (requests - 1)
    return Growth(requests / replies, whole_tokens / usage.total_tokens, whole_cost / usage.cost)
