"""Suspends a run once a specialist fails so steadily that its items are not the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure


class Streaks:
    """Each run has its own, because another run's bad items say nothing of this one's."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[str, int]] = {}
        """How each specialist last failed, and how many times in a row."""

    @contextmanager
    def counting(self, slug: str, *, failed_before: bool) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._count(slug, failure, failed_before)
            raise
        self._streaks.pop(slug, None)

    def _count(self, slug: str, failure: Failure, failed_before: bool) -> None:
        last, times = self._streaks.pop(slug, ("", 0))
        if failure.code not in (Code.PROVIDER_FAILED, Code.AGENT_TIMEOUT):
            return
        times = times if str(failure) == last else 0
        # A task that fails again after a resume is likely at fault itself, so it makes room for
        # one more. Each resume then gets twice as far into a long stretch of bad items.
        times = min(times, 0) - 1 if failed_before else times + 1
        self._streaks[slug] = str(failure), times
        if times > limits.LIKE_FAILURES:
            message = f"{slug!r} keeps failing in the same way. {failure}"
            raise Failure(Code.KEEPS_FAILING, message) from failure
