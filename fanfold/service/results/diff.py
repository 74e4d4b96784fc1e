"""What changed from one run's rows to another's, and what may have caused it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from fanfold.errors import NotFound
from fanfold.orchestration.records import Run, State
from fanfold.policy import labels
from fanfold.policy.labels import compared
from fanfold.policy.row_keys import key_fields
from fanfold.policy.templates import Reference
from fanfold.service.results import statistics
from fanfold.service.results.answers import Answers, keys_of, read_answers
from fanfold.service.results.row import Row, fields
from fanfold.service.results.score import truths_of
from fanfold.service.results.truth import Expect, Truth
from fanfold.service.runs import Runs
from fanfold.service.status.types import Usage

PREFIXES = ("", "source_", "", "", "")
"""Of the parts that `parts` gives."""
LEADING = ("change", "key")


class Change(TypedDict):
    change: Literal["changed", "added", "removed"]
    key: str
    index: int
    """In the later run, unless it was removed."""
    source: Any
    before: Any
    after: Any
    before_status: State | None
    """None if that run lacks the row."""
    after_status: State | None


class Side(TypedDict):
    workflow_id: str
    rows: int
    failed: int
    usage: Usage


class Difference(TypedDict):
    """Something in the specialist or the task."""

    name: str
    before: Any
    after: Any


class Gain(TypedDict):
    """The rows of both runs whose right answer is known."""

    checked: int
    right_before: int
    right_after: int
    better: int
    worse: int
    p: float
    """How often chance alone would give a gain or a loss as large."""
    significant: bool


class Diff(TypedDict):
    task: str
    same: int
    changed: int
    added: int
    removed: int
    uncompared: int
    """Rows that one of the runs has not finished, or did not try because it is a trial."""
    fields: dict[str, int]
    """In how many rows each field of the answer changed."""
    repeated_keys: int
    """Rows whose declared key an earlier row has too. They are paired in their order."""
    before: Side
    after: Side
    differences: list[Difference] | None
    """None if a run did not record its specialist."""
    truth: Gain | None
    rows: list[Change]


async def diff(
    runs: Runs,
    earlier: Run,
    later: Run,
    task: str | None = None,
    *,
    key: str | None = None,
    fields: Sequence[str] = (),
    expect: Expect | None = None,
) -> Diff:
    """Whole answers are compared, unless `fields` are named. `key` is a column of the rows."""
    before, after = [await read_answers(runs, each, task) for each in (earlier, later)]
    naming = _naming(before, after, key)
    keys = [keys_of([row.source for row in each.rows], naming) for each in (before, after)]
    left, rows = dict(zip(keys[0], before.rows, strict=True)), list[Change]()
    names, changed_fields = after.checked_fields(fields), Counter[str]()
    paired: list[tuple[Row, Row, Truth | None]] = []
    truths, uncompared = await truths_of(runs.store, after, expect, fields), 0
    for name, new, known in zip(keys[1], after.rows, truths, strict=True):
        old = left.pop(name, None)
        if (old and "pending" in (old.status, new.status)) or (not old and earlier.trial):
            uncompared += 1
        elif not old:
            rows.append(_change("added", name, None, new))
        else:
            paired.append((old, new, known))
            if old.status != new.status or compared(old.result, names) != compared(
                new.result, names
            ):
                rows.append(_change("changed", name, old, new))
                changed_fields.update(_changed_fields(old, new, names))
    if later.trial:
        uncompared += len(left)
    else:
        rows += (_change("removed", name, old, None) for name, old in left.items())
    changes = Counter(row["change"] for row in rows)
    return Diff(
        task=after.task.id,
        same=len(paired) - changes["changed"],
        changed=changes["changed"],
        added=changes["added"],
        removed=changes["removed"],
        uncompared=uncompared,
        fields=dict(changed_fields.most_common()),
        repeated_keys=max(sum("\n(" in name for name in each) for each in keys) if naming else 0,
        before=_side(before),
        after=_side(after),
        differences=_differences(before, after),
        truth=_gain(paired),
        rows=rows,
    )


async def diff_from(
    runs: Runs, run: Run, earlier_id: str, task: str | None, key: str | None, fields: Sequence[str]
) -> Diff:
    """For the run's own tools. A model may have chosen the id, so it reaches no other's run."""
    earlier = await runs.look_up(earlier_id)
    if not earlier or (earlier.agent, earlier.chat) != (run.agent, run.chat):
        raise NotFound(f"no run has the id {earlier_id[:100]!r}")
    return await diff(runs, earlier, run, task, key=key, fields=fields)


def _naming(before: Answers, after: Answers, column: str | None) -> list[Reference]:
    """One rule names the rows of both, so a key that only one plan declares still serves."""
    if not column:
        return key_fields(after.chain) or key_fields(before.chain)
    for each in (before, after):
        labels.require_field([row.source for row in each.rows], column, "key", "row")
    is_own = any(isinstance(row.source, dict) and column in row.source for row in after.rows)
    return [Reference("item", (column,) if is_own else tuple(column.split(".")))]


def _change(
    change: Literal["changed", "added", "removed"], key: str, old: Row | None, new: Row | None
) -> Change:
    latest = new or old
    assert latest
    return Change(
        change=change,
        key=key.replace("\n", " "),
        index=latest.index,
        source=latest.source,
        before=old.result if old else None,
        after=new.result if new else None,
        before_status=old.status if old else None,
        after_status=new.status if new else None,
    )


def _changed_fields(old: Row, new: Row, names: Sequence[str]) -> Iterator[str]:
    if old.status == new.status:
        every = fields(old.result, labels.WHOLE) | fields(new.result, labels.WHOLE)
        for name in names or every:
            if compared(old.result, [name]) != compared(new.result, [name]):
                yield name


def _side(answers: Answers) -> Side:
    failed = sum(row.status == "failed" for row in answers.rows)
    return Side(
        workflow_id=answers.run.id, rows=len(answers.rows), failed=failed, usage=answers.usage
    )


def _differences(before: Answers, after: Answers) -> list[Difference] | None:
    if not (before.specialist and after.specialist) and after.task.type == "sub_agent":
        return None
    old, new = (
        each.specialist | {f"task.{n}": v for n, v in each.task.model_dump(mode="json").items()}
        for each in (before, after)
    )
    # A map over a written array has its rows there, and those are compared already.
    names = (name for name in old | new if name != "task.for_each")
    return [
        Difference(name=name, before=old.get(name), after=new.get(name))
        for name in names
        if old.get(name) != new.get(name)
    ]


def _gain(paired: list[tuple[Row, Row, Truth | None]]) -> Gain | None:
    both = Counter(
        (known.holds_for(old), known.holds_for(new)) for old, new, known in paired if known
    )
    always, better, worse = both[True, True], both[False, True], both[True, False]
    if not (checked := always + better + worse + both[False, False]):
        return None
    p = statistics.chance_of_split(better, worse)
    return Gain(
        checked=checked,
        right_before=always + worse,
        right_after=always + better,
        better=better,
        worse=worse,
        p=p,
        significant=p < 2 * statistics.RISK,
    )


def parts(row: Change) -> tuple[dict[str, Any], ...]:
    """A change's columns in a table."""

    def side(name: str, answer: Any) -> dict[str, Any]:
        return {f"{name}_{field}": value for field, value in fields(answer, labels.WHOLE).items()}

    return (
        {"change": row["change"], "key": row["key"]},
        fields(row["source"], "item"),
        side("before", row["before"]),
        side("after", row["after"]),
        {"status_before": row["before_status"], "status_after": row["after_status"]},
    )
