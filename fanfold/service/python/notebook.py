"""A line of progress below a notebook's cell."""

import sys
import time
from typing import Any

from fanfold.service.status.run_status import ended, standing
from fanfold.service.status.types import Progress
from fanfold.wording import dollars

REFRESH = 0.25
WIDTH = 20


class ProgressLine:
    def __init__(self) -> None:
        # A kernel has imported IPython, and no other program should pay for that.
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        self._wanted = hasattr(shell, "kernel")
        self._handle: Any = None
        self._shown = 0.0

    def is_due(self, last: bool) -> bool:
        return self._wanted and (last or time.monotonic() - self._shown > REFRESH)

    def show(self, run: Progress | None) -> None:
        if not run:
            return
        counts, usage = run["counts"], run["usage"]
        filled = WIDTH * ended(counts) // (counts["total"] or 1)
        facts = [
            f"{ended(counts):,}/{counts['total']:,} {standing(run)}",
            f"{usage['total_tokens']:,} tokens",
        ]
        facts += [f"{counts['failed']:,} failed"] * bool(counts["failed"])
        facts += [dollars(usage["cost"])] if usage["cost"] else []
        facts += [f"{usage['reused_replies']:,} replies reused"] * bool(usage["reused_replies"])
        line = {"text/plain": f"{'█' * filled}{'░' * (WIDTH - filled)} {', '.join(facts)}"}
        if self._handle:
            self._handle.update(line, raw=True)
        else:
            self._handle = sys.modules["IPython"].display.display(line, raw=True, display_id=True)
        self._shown = time.monotonic()
