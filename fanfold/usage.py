"""What model calls consumed, and how many of their tool calls were mistaken."""

from msgspec import Struct


class Usage(Struct):
    """A running total, so that an attempt that fails or is interrupted is still accounted for."""

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cost: float | None = None
    """None unless `models:` gives prices."""
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its prompt cache."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that the model spent on thinking."""
    tool_mistakes: int = 0

    def add(self, other: "Usage") -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.total_tokens += other.total_tokens
        self.cached_tokens += other.cached_tokens
        self.reasoning_tokens += other.reasoning_tokens
        self.tool_mistakes += other.tool_mistakes
        if other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost
