"""A run's failures, grouped by cause, each with its remedy."""

import re
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from fanfold.codes import label_of, remedy_for
from fanfold.service.cli.terminal import Styled, Terminal
from fanfold.service.cli.views import Lines
from fanfold.service.status.types import Error
from fanfold.wording import one_line

if TYPE_CHECKING:
    from fanfold.logs import Entry

NAMED = 5
GROUPS = 10
_NUMBERED = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")


class _Detail(NamedTuple):
    text: str
    status: int | None = None
    """The HTTP status, if the text is a provider's."""
    raised: str = ""

    @property
    def wording(self) -> str:
        """What tells errors apart: a provider's words without numbers, or what was raised."""
        if self.raised:
            return self.raised
        if self.status:
            return _NUMBERED.sub("", self.text[:1_000])[:200]
        kind, bracket, _ = self.text.partition("(")
        return kind if bracket and kind.isidentifier() else ""


class LoggedCauses:
    """It is fed a log in order. A failure that a retry or a resume has fixed no longer counts."""

    def __init__(self) -> None:
        self._failed: dict[str, tuple[str, _Detail]] = {}
        self._errors: dict[str, dict[tuple[str, Any], _Detail]] = defaultdict(dict)
        """What went wrong in each node's attempt, and has not gone right since."""
        self.refusals: Counter[int] = Counter()
        """Model requests by HTTP status, whether or not a later try went through."""

    def add(self, entry: "Entry") -> None:
        node, event = entry.get("node_id") or "", entry["event"]
        if event == "model_request" and "status" in entry:
            self.refusals[entry["status"]] += 1
        if event in ("node_failed", "node_suspended") and "code" in entry:
            errors = self._errors.pop(node, {}).values()
            last = next(reversed(errors), _Detail(entry.get("message", "")))
            self._failed[node] = entry["code"], last._replace(raised=entry.get("raised", ""))
        elif event in ("node_started", "node_opened", "node_completed", "node_skipped"):
            self._failed.pop(node, None)
            self._errors.pop(node, None)
        else:
            step = event, entry.get("tool")
            self._errors[node].pop(step, None)
            if error := entry.get("error") or entry.get("problems"):
                self._errors[node][step] = _Detail(str(error), entry.get("status"))

    def groups(self, stopped_by: Error | None) -> list[dict[str, Any]]:
        """The commonest first. `stopped_by` is the run's error, which no node may have had."""
        kinds: dict[tuple[str, int | None, str], dict[str, Any]] = {}
        for node, (code, detail) in self._failed.items():
            kind = code, detail.status, detail.wording
            kinds.setdefault(kind, _group(code, detail))["nodes"].append(node)
        groups = list(kinds.values())
        if stopped_by and all(group["code"] != stopped_by["code"] for group in groups):
            groups.append(_group(stopped_by["code"], _Detail(stopped_by["message"] or "")))
        groups.sort(key=lambda group: -len(group["nodes"]))
        return [group | {"count": len(group["nodes"])} for group in groups]


def _group(code: str, detail: _Detail) -> dict[str, Any]:
    group = {"code": code, "status": detail.status, "label": label_of(code), "nodes": list[str]()}
    return group | {"example": detail.text, "remedy": remedy_for(code)}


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
        labels = Counter[str]()
        for group in groups:
            labels[group["label"]] += group["count"]
        counted = (f"{count or 'the run is'} {label}" for label, count in labels.most_common())
        yield []
        yield [Styled("Failures: ", "bold"), ", ".join(counted)]
    for group in groups[:GROUPS]:
        nodes = group["nodes"]
        more = f" and {len(nodes) - NAMED:,} more" if len(nodes) > NAMED else ""
        yield []
        status = f" (HTTP {group['status']})" if group["status"] else ""
        yield [Styled(group["code"], "red"), status, f"  {', '.join(nodes[:NAMED])}{more}"]
        yield [Styled("  cause   ", "dim"), one_line(group["example"], 300)]
        yield [Styled("  remedy  ", "dim"), group["remedy"]]
        if len(nodes) > 1:
            yield [
                Styled("  one     ", "dim"),
                terminal.command("logs", run_id, "--node", nodes[0]),
            ]
    if len(groups) > GROUPS:
        yield []
        yield [f"--json lists {len(groups) - GROUPS:,} rarer causes too."]
