"""What a plan takes from a map's row, and what names the row from run to run."""

from collections.abc import Iterable, Mapping

from fanfold.policy.plan import CallTask, Task
from fanfold.policy.references import data_fields, mapped
from fanfold.policy.templates import Reference, Template


def chain_to(task: CallTask, tasks: Mapping[str, Task]) -> list[CallTask]:
    """The maps that an item passes through, from the first to this one."""
    before = tasks.get(mapped(task.for_each, tasks) or "")
    return [*(chain_to(before, tasks) if isinstance(before, CallTask) else ()), task]


def references_of(task: CallTask) -> Iterable[Reference]:
    """A grouped reduce has none here, since its rows are known by their groups alone."""
    return () if task.for_each is None else Template(data_fields(task, but="for_each")).references


def key_fields(chain: list[CallTask]) -> list[Reference]:
    """Those that the chain declares as its key, if it does."""
    paths = {each.path for each in Template(chain[0].key).references if each.root == "item"}
    return [Reference("item", path) for path in sorted(paths)]


def read_fields(chain: list[CallTask]) -> list[Reference]:
    """What a chain takes from a row. If that is nothing in particular, it is the whole row."""
    head, *later = chain
    if paths := {each.path for each in references_of(head) if each.root == "item"}:
        items = (r for each in later for r in references_of(each) if r.root == "item")
        paths.update(each.path[1:] for each in items if each.path[:1] == ("source",))
    return [Reference("item", path) for path in sorted(paths or {()})]
