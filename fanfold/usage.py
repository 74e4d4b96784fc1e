"""What model calls consumed and cost, and what reusing replies saved."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec import Struct, field

BYTES_PER_TOKEN = 4
"""An estimate for when no provider has counted. Each model counts in its own way."""
UNRECORDED = "an unrecorded model"
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")


class Usage(Struct):
    """A running total, so that an attempt that fails or is interrupted is still accounted for.

    A reused reply counts only in `reused_replies`, `saved_tokens` and `saved_cost`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cost: float | None = None
    """US dollars. None before the first reply, and once any price is unknown."""
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its prompt cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that the model spent on thinking."""
    tool_mistakes: int = 0
    bought_replies: int = 0
    reused_replies: int = 0
    saved_tokens: int = 0
    saved_cost: float | None = 0.0
    """What the reused replies cost when they were bought. None if that is unknown for any."""
    unpriced_models: list[str] = field(default_factory=list)
    """The models that make `cost` unknown."""
    repairs: int = 0
    """How often it asked again, after a reply that missed its schema or a pack that failed it."""

    def __post_init__(self) -> None:
        # Format version 1 did not store which model lacked a price.
        if self.total_tokens and self.cost is None and not self.unpriced_models:
            self.unpriced_models = [UNRECORDED]

    @property
    def is_all_reused(self) -> bool:
        return bool(self.reused_replies) and not (self.bought_replies or self.total_tokens)

    def add(self, other: "Usage") -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.total_tokens += other.total_tokens
        self.cached_tokens += other.cached_tokens
        self.reasoning_tokens += other.reasoning_tokens
        self.tool_mistakes += other.tool_mistakes
        self.repairs += other.repairs
        self.bought_replies += other.bought_replies
        self.reused_replies += other.reused_replies
        self.saved_tokens += other.saved_tokens
        if self.saved_cost is None or other.saved_cost is None:
            self.saved_cost = None
        else:
            self.saved_cost += other.saved_cost
        if self.unpriced_models or other.unpriced_models:
            self.unpriced_models = sorted({*self.unpriced_models, *other.unpriced_models})
            self.cost = None
        elif other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost

    def split(self, weights: Sequence[float]) -> list["Usage"]:
        """Shares that add up to the whole. The first of them counts the replies."""
        edges = [edge / sum(weights) for edge in accumulate(weights[:-1], initial=0)] + [1]
        shares = [Usage(unpriced_models=self.unpriced_models) for _ in weights]
        for share, (start, stop) in zip(shares, pairwise(edges), strict=True):
            for name in _TOKENS:
                whole = getattr(self, name)
                setattr(share, name, round(whole * stop) - round(whole * start))
            share.total_tokens = share.input_tokens + share.output_tokens
            share.cost = self.cost and self.cost * (stop - start)
        shares[0].bought_replies = self.bought_replies
        return shares

    def as_saving(self) -> "Usage":
        """What it is worth to reuse the reply that used this much."""
        return Usage(
            cost=0.0, reused_replies=1, saved_tokens=self.total_tokens, saved_cost=self.cost
        )
