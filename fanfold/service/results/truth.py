"""The right answers, from an input's column or from marks, and how an answer compares with them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanfold.errors import Invalid, Problem
from fanfold.policy.labels import compared, identity, label_at, require_field, spelling_of, value_at
from fanfold.policy.plan import CallTask
from fanfold.policy.row_keys import read_fields
from fanfold.policy.templates import ABSENT
from fanfold.service.results.marks import Mark
from fanfold.service.results.row import Row
from fanfold.values import as_text

Expect = Mapping[str, str]
"""For each field of an answer, the input's column that has its right value."""


@dataclass(frozen=True, slots=True)
class Truth:
    values: dict[str, Any]
    """The right value of each field, as far as it is known."""
    mark: Mark | None = None
    fields: Sequence[str] = ()
    """Those that tell whether an answer is the one that was marked. Without any, all do."""

    def holds_for(self, row: Row) -> bool | None:
        """None if that cannot be told, as for free text that nobody has seen."""
        if row.status != "completed":
            return False if row.status == "failed" else None
        if self.values:
            pairs = self.values.items()
            return all(identity(label_at(row.result, name)) == identity(v) for name, v in pairs)
        assert self.mark
        is_same = compared(row.result, self.fields) == compared(self.mark.answer, self.fields)
        return self.mark.right if is_same else None


def from_columns(
    sources: Sequence[Any], expect: Expect, closed: Mapping[str, list[Any]], answers: Sequence[Any]
) -> list[Truth | None]:
    """A row whose cells are blank has no truth."""
    values: list[dict[str, Any]] = [{} for _ in sources]
    for field, column in expect.items():
        require_field(sources, column, "expect", "row")
        spelling = spelling_of(field, closed, answers)
        for at, cell in enumerate(value_at(source, column) for source in sources):
            if cell is ABSENT or cell is None or (isinstance(cell, str) and not cell.strip()):
                continue
            try:
                values[at][field] = spelling.value(cell)
            except ValueError as reason:
                said = f"{column} is {as_text(cell)[:100]!r} in row {at + 1}"
                message = f"correct or clear a cell: {said}, and {field} {reason}"
                raise Invalid(Problem("value_invalid", "expect", message)) from None
    return [Truth(each) if each else None for each in values]


def from_marks(
    sources: Sequence[Any],
    marks: Iterable[Mark | None],
    chain: list[CallTask],
    fields: Sequence[str],
    *,
    are_chosen: bool,
) -> list[Truth | None]:
    """A mark counts while the plan takes the same from its row. Each source has its mark or None.

    Unless the `fields` are chosen, any field that a person has corrected is compared too.
    """
    read = read_fields(chain)

    def truth(source: Any, mark: Mark) -> Truth | None:
        pairs = ((each.find(mark.source), each.find(source)) for each in read)
        if any(ABSENT not in (then, now) and then != now for then, now in pairs):
            return None
        is_known = mark.right or (mark.values and mark.answer is not None)
        values = {name: label_at(mark.answer, name) for name in fields} if is_known else {}
        values |= {name: v for name, v in mark.values.items() if name in fields or not are_chosen}
        return Truth(values, mark, fields)

    return [truth(source, m) if m else None for source, m in zip(sources, marks, strict=True)]
