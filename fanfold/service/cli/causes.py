"""A run's failures, grouped by cause, each with its remedy."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any

from fanfold.codes import label_of, remedy_for
from fanfold.service.cli.terminal import Styled, Terminal, one_line
from fanfold.service.cli.views import Lines
from fanfold.service.status import Error

if TYPE_CHECKING:
    from fanfold.logs import Entry

NAMED = 5


class Causes:
    """It is fed a log in order. A failure that a retry or a resume has mended no longer counts."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[str, str]] = {}
        self._errors: dict[str, dict[tuple[str, Any], str]] = defaultdict(dict)
        """By node: what went wrong in its attempt, and has not gone right since."""
        self.refusals: Counter[int] = Counter()
        """Model requests by HTTP status, whether or not a later try went through."""

    def add(self, entry: "Entry") -> None:
        node, event = entry.get("node_id") or "", entry["event"]
        if event == "model_request" and "status" in entry:
            self.refusals[entry["status"]] += 1
        if event in ("node_failed", "node_suspended") and "code" in entry:
            errors = self._errors.pop(node, {}).values()
            self._failed[node] = entry["code"], next(reversed(errors), entry.get("message", ""))
        elif event in ("node_started", "node_opened", "node_completed", "node_skipped"):
            self._failed.pop(node, None)
            self._errors.pop(node, None)
        else:
            step = event, entry.get("tool")
            self._errors[node].pop(step, None)
            if error := entry.get("error") or entry.get("problems"):
                self._errors[node][step] = str(error)

    def groups(self, stopped_by: Error | None) -> list[dict[str, Any]]:
        """The commonest first. `stopped_by` is the run's error, which no node may have had."""
        nodes, examples = defaultdict(list), dict[str, str]()
        for node, (code, detail) in self._failed.items():
            nodes[code].append(node)
            examples.setdefault(code, detail)
        if stopped_by:
            examples.setdefault(stopped_by["code"], stopped_by["message"] or "")
        groups = []
        for code in sorted(examples, key=lambda code: -len(nodes[code])):
            group = {"code": code, "label": label_of(code), "count": len(nodes[code])}
            cause = {"example": examples[code], "remedy": remedy_for(code)}
            groups.append(group | {"nodes": nodes[code]} | cause)
        return groups


def lines(
    terminal: Terminal, run_id: str, groups: list[dict[str, Any]], refusals: Counter[int]
) -> Lines:
    if refusals:
        counted = (
            f"{count:,} throttled" if status == 429 else f"{count:,} answered {status}"
            for status, count in refusals.most_common()
        )
        yield []
        yield [Styled("Model requests: ", "bold"), ", ".join(counted)]
    if groups:
        counted = (f"{each['count'] or 'the run is'} {each['label']}" for each in groups)
        yield []
        yield [Styled("Failures: ", "bold"), ", ".join(counted)]
    for group in groups:
        nodes = group["nodes"]
        more = f" and {len(nodes) - NAMED:,} more" if len(nodes) > NAMED else ""
        yield []
        yield [Styled(group["code"], "red"), f"  {', '.join(nodes[:NAMED])}{more}"]
        yield [Styled("  cause   ", "dim"), one_line(group["example"], 300)]
        yield [Styled("  remedy  ", "dim"), group["remedy"]]
        if len(nodes) > 1:
            yield [
                Styled("  one     ", "dim"),
                terminal.command("logs", run_id, "--node", nodes[0]),
            ]
