"""How often a map's answers are right, and how many rows truly have each label."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from fanfold.errors import Invalid, Problem
from fanfold.orchestration.activities.collections import preview
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.stores.protocols import Store
from fanfold.policy.labels import identity, label_at
from fanfold.service.results import marks, statistics, truth
from fanfold.service.results.answers import Answers
from fanfold.service.results.row import Row
from fanfold.service.results.statistics import Stratum
from fanfold.service.results.truth import Expect, Truth

CONFUSIONS, EXAMPLES = 10, 3
MOST_LABELS = 1_000
"""A field with more values than this is not counted."""
IMPOSSIBLE = 1e-6
"""Rows that chance would bunch together more rarely than this were not picked at random."""


class Example(TypedDict):
    index: int
    source: str


class Confusion(TypedDict):
    field: str
    expected: Any
    answered: Any
    failed: bool
    """The rows failed, and so have no answer."""
    count: int
    examples: list[Example]


class Count(TypedDict):
    field: str
    label: Any
    answered: int
    estimate: int | None
    """How many rows truly have it. None without a random sample."""
    low: int | None
    high: int | None


class Part(TypedDict):
    checked: int
    accuracy: float
    low: float
    high: float


class Score(TypedDict):
    task: str
    trial: bool
    """The rows are only those of a trial."""
    rows: int
    """Those that completed or failed."""
    unanswered: int
    """Those that were skipped, or have not ended. They are in no figure."""
    checked: int
    right: int
    failed: int
    """The checked rows that failed. They are wrong."""
    accuracy: float | None
    low: float | None
    high: float | None
    random: bool | None
    """Whether the checked rows are all of them, or a random sample. None if that is unknown."""
    sample: int
    """How many of them the estimates rest on."""
    random_part: Part | None
    """The marks that came up at random, if others were picked by hand."""
    confusions: list[Confusion]
    counts: list[Count]


class ToCheck(TypedDict):
    index: int
    node_id: str
    """In a trial, its index is another: it counts only the items that were tried."""
    source: Any
    answer: Any
    error: str | None


class Checked(NamedTuple):
    row: Row
    truth: Truth
    is_right: bool


async def truths_of(
    store: Store, answers: Answers, expect: Expect | None, fields: Sequence[str]
) -> list[Truth | None]:
    """One for each row: from the input's columns if any is named, and else from the marks."""
    sources = [row.source for row in answers.rows]
    if expect:
        if not isinstance(expect, Mapping):
            raise TypeError('expect must be a mapping, such as {"team": "right_team"}')
        answers.checked_fields(list(expect))
        return truth.from_columns(sources, expect, answers.closed_fields, answers.given)
    compared = answers.checked_fields(fields) or list(answers.closed_fields)
    if not (stored := await marks.read_marks(store, marks.Scope.of(answers.run, answers.task))):
        return [None] * len(sources)
    found = map(stored.get, answers.keys)
    return truth.from_marks(sources, found, answers.chain, compared, are_chosen=bool(fields))


def _checked(answers: Answers, truths: list[Truth | None]) -> dict[int, Checked]:
    """By the rows' positions."""
    pairs = enumerate(zip(answers.rows, truths, strict=True))
    judged = ((at, row, known, known.holds_for(row)) for at, (row, known) in pairs if known)
    return {at: Checked(row, known, right) for at, row, known, right in judged if right is not None}


def _answered(answers: Answers) -> list[int]:
    return [at for at, row in enumerate(answers.rows) if row.status in ("completed", "failed")]


def _in_random_order(answers: Answers) -> list[int]:
    scope, answered = marks.Scope.of(answers.run, answers.task), set(_answered(answers))
    return [at for at in marks.in_random_order(scope, answers.keys) if at in answered]


async def to_check(store: Store, answers: Answers, limit: int) -> list[ToCheck]:
    """The next rows to mark. Marked in this order, they are a random sample at every point."""
    checked = _checked(answers, await truths_of(store, answers, None, ()))
    due = [(at, answers.rows[at]) for at in _in_random_order(answers) if at not in checked]
    return [
        ToCheck(
            index=row.index,
            node_id=str(NodeId(answers.task.id, at)),
            source=row.source,
            answer=row.result,
            error=row.error,
        )
        for at, row in due[:limit]
    ]


async def score(
    store: Store, answers: Answers, expect: Expect | None = None, fields: Sequence[str] = ()
) -> Score:
    if expect and fields:
        raise Invalid(Problem("value_invalid", "field", "is for marks; `expect` names its own"))
    checked = _checked(answers, await truths_of(store, answers, expect, fields))
    answered, random = _answered(answers), None
    sample = list(checked)
    if len(checked) == len(answered):
        random = True
    elif not expect:
        sample = list(takewhile(checked.__contains__, _in_random_order(answers)))
        random = len(sample) == len(checked)
    elif _are_bunched([rank for rank, at in enumerate(answered) if at in checked], len(answered)):
        sample, random = [], False
    random_part = _part([checked[at] for at in sample]) if sample and random is False else None
    names = list(expect or fields or answers.closed_fields)
    if not all(name in checked[at].truth.values for at in sample for name in names):
        # Leaving out the rows whose right value nobody gave would leave out only wrong ones.
        sample = []
    rows, right = [answers.rows[at] for at in answered], sum(c.is_right for c in checked.values())
    accuracy, low, high = statistics.share(right, len(checked)) if checked else (None,) * 3
    drawn = [checked[at] for at in sample]
    return Score(
        task=answers.task.id,
        trial=bool(answers.run.trial),
        rows=len(rows),
        unanswered=len(answers.rows) - len(rows),
        checked=len(checked),
        right=right,
        failed=sum(each.row.status == "failed" for each in checked.values()),
        accuracy=accuracy,
        low=low,
        high=high,
        random=random,
        sample=len(sample),
        random_part=random_part,
        confusions=_confusions([each for each in checked.values() if not each.is_right]),
        counts=[count for name in names for count in counts(name, rows, drawn)],
    )


def _part(checked: list[Checked]) -> Part:
    accuracy, low, high = statistics.share(sum(each.is_right for each in checked), len(checked))
    return Part(checked=len(checked), accuracy=accuracy, low=low, high=high)


def _are_bunched(ranks: list[int], rows: int) -> bool:
    """People often check a file's first rows, and files are often sorted."""
    span = ranks[-1] - ranks[0] + 1 if ranks else rows
    return bool(ranks) and statistics.chance_of_span(span, len(ranks), rows) < IMPOSSIBLE


def _confusions(wrong: list[Checked]) -> list[Confusion]:
    found: dict[tuple[str, bytes, bytes, bool], Confusion] = {}
    for row, known, _ in wrong:
        for field, expected in known.values.items():
            answered, failed = label_at(row.result, field), row.status == "failed"
            if failed or identity(answered) != identity(expected):
                new = Confusion(
                    field=field,
                    expected=expected,
                    answered=answered,
                    failed=failed,
                    count=0,
                    examples=[],
                )
                own = found.setdefault((field, identity(expected), identity(answered), failed), new)
                own["count"] += 1
                if own["count"] <= EXAMPLES:
                    own["examples"].append(Example(index=row.index, source=preview(row.source)))
    return sorted(found.values(), key=lambda each: -each["count"])[:CONFUSIONS]


def counts(field: str, rows: Sequence[Row], sample: Sequence[Checked]) -> Iterator[Count]:
    """The rows that were given a label and the others are two strata, each with its own errors."""
    labels: dict[bytes, Any] = {}

    def named(label: Any) -> bytes:
        labels.setdefault(key := identity(label), label)
        return key

    def given(row: Row) -> bytes | None:
        return named(label_at(row.result, field)) if row.status == "completed" else None

    answered, drawn = Counter(map(given, rows)), Counter(given(each.row) for each in sample)
    hits: dict[bytes, Counter[bool]] = defaultdict(Counter)
    for row, known, _ in sample:
        hits[key := named(known.values[field])][key == given(row)] += 1
    if len(labels) > MOST_LABELS:
        return
    accuracy = sum(each[True] for each in hits.values()) / (len(sample) or 1)
    for key in sorted(labels, key=lambda key: (-answered[key], key)):
        count = Count(
            field=field,
            label=labels[key],
            answered=answered[key],
            estimate=None,
            low=None,
            high=None,
        )
        if sample:
            own = Stratum(answered[key], drawn[key], hits[key][True])
            others = Stratum(len(rows) - own.size, len(sample) - own.drawn, hits[key][False])
            found = statistics.total([own, others], accuracy if others.drawn else 0)
            count["estimate"], count["low"], count["high"] = map(round, found)
        yield count
