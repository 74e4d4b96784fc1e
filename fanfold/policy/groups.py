"""Which group of a reduce an item is in."""

from collections.abc import Iterable
from typing import Any

from fanfold.policy.templates import ABSENT, Template

OF_A_FAILED_ENTRY = ("source", "group")
"""The fields that a map's entry has even if it failed."""


def reads_only(group_by: str | None, fields: Iterable[str]) -> bool:
    """Whether an item's group follows from these of its fields."""
    heads = {(each.root, *each.path[:1]) for each in Template(group_by).references}
    return bool(heads) and heads <= {("item", field) for field in fields}


def group_of(group_by: Template, item: Any) -> Any:
    found = {each: each.find(item) for each in group_by.references}
    return group_by.fill({each: None if v is ABSENT else v for each, v in found.items()})
