"""An idempotency key for each different tool call of a node, made from that of the node.

A call is known by its tool and its turn among that tool's calls. Its arguments would not do, since
a model that is asked again words them differently.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from fanfold.specialists.authoring import ToolError, task_context
from fanfold.values import digest


class CallKeys:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)
        """For each tool, the number of each of its calls, by their arguments."""

    @contextmanager
    def calling(self, tool: str, arguments: str) -> Iterator[None]:
        """Within it, `current_workflow_task_context()` has the call's own key."""
        if not (node := task_context.get()):
            yield
            return
        numbers = self._numbers[tool]
        free = next(number for number in count() if number not in numbers.values())
        number = numbers.setdefault(arguments, free)
        prefix = node.idempotency_key.partition(":")[0]
        key = f"{prefix}:{digest(node.idempotency_key, tool, str(number))}"
        token = task_context.set(replace(node, idempotency_key=key))
        try:
            yield
        except ToolError:
            numbers.pop(arguments, None)  # The corrected call takes the mistaken one's place.
            raise
        finally:
            task_context.reset(token)
