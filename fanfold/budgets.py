"""The budgets that a large job needs, so that one refusal can name them all."""

from math import ceil

from fanfold import limits

TOKENS_A_NODE = 2_000
"""The default budgets stand in this ratio."""


def room_for(nodes: int, max_tokens: int) -> dict[str, int]:
    """The limits to raise. A tenth is added for later maps, whose size is not yet known."""
    step = 10 ** max(len(str(nodes)) - 2, 0)
    most = min(ceil(nodes * 1.1 / step) * step, max(nodes, limits.NODES))
    tokens = most * TOKENS_A_NODE
    return {"max_nodes": most} | ({"max_tokens": tokens} if tokens > max_tokens else {})


def over_max_nodes(nodes: int, max_nodes: int, max_tokens: int) -> str:
    raised = " and ".join(f"{name} to {n:,}" for name, n in room_for(nodes, max_tokens).items())
    return f"would make {nodes:,} nodes, over workflows.max_nodes ({max_nodes:,}); raise {raised}"
