"""What a job reports back. It is a few numbers and a code: results stay in the store.

Task hubs keep these in their histories, so each tag and each field's `name` is a stored format.
"""

from typing import Literal, Self

from msgspec import Struct, field

from fanfold.orchestration.records import Fault

Span = tuple[int, int]


class Outcome(Struct, frozen=True, kw_only=True, omit_defaults=True):
    tokens: int = 0
    """Only histories of format version 1 have it."""


class Settled(Outcome, frozen=True, kw_only=True, tag_field="state"):
    """An attempt at a node has ended."""

    from_store: bool = field(default=False, name="known")
    """Only histories of format version 1 have it: the node had ended before, and nothing ran."""


class Completed(Settled, frozen=True, tag="completed"):
    pass


class Skipped(Settled, frozen=True, tag="skipped"):
    pass


class Failed(Settled, frozen=True, tag="failed"):
    fault: Fault
    attempt: int = 1


class Waiting(Outcome, frozen=True, tag_field="state", tag="waiting"):
    """The node waits for a time or a person, and is to be looked at again after `seconds`."""

    seconds: float = 0


class Deferred(Outcome, frozen=True, tag_field="state", tag="deferred"):
    """The node only waited for a rate limit, and is to be started again. It lost no attempt."""


class Split(Outcome, frozen=True, tag_field="state", tag="split"):
    """The chunk was too long for the model, and is to be halved."""


class Expanded(Outcome, frozen=True, tag_field="state", tag="opened"):
    width: int = 0
    begun: bool = field(default=False, name="known")
    """The map was expanded before, so some of its items may be done."""


class Recalled(Outcome, frozen=True, tag_field="state", tag="opened"):
    completed: tuple[Span, ...] = field(default=(), name="spans")


class Chunked(Outcome, frozen=True, tag_field="state", tag="opened"):
    chunks: tuple[Span, ...] = field(name="spans")
    digest: str
    """The digest for the calls over these chunks."""


class Verdict(Outcome, frozen=True):
    """How all of a scheduler's work ended."""

    state: Literal["completed", "failed"]
    fault: Fault | None = None

    @classmethod
    def of(cls, fault: Fault | None) -> Self:
        return cls("failed" if fault else "completed", fault)
