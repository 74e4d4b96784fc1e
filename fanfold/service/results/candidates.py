"""The task that a file is meant for. The plan alone decides, so it is known before the run."""

from collections.abc import Iterable

from fanfold.data.writers import FORMATS
from fanfold.orchestration.progress import read_graph
from fanfold.orchestration.records import Graph, Vertex, written_ids
from fanfold.service.runs import Runs


async def stored_graph(runs: Runs, run_id: str) -> Graph:
    return await read_graph(runs.store, (await runs.find(run_id)).id)


def candidates(graph: Graph, format: str) -> list[str]:
    """The tasks that best suit a file of this format. Among several, the user must choose."""
    final = _last(graph, graph)
    # Nobody knows beforehand which of a loop's rounds will run.
    own = [task for task in graph if not (task.is_of_a_loop or task.is_earlier)]
    maps = [task for task in own if task.shape == "map" and not task.grouped]
    asking = [task for task in own if task.type in ("sub_agent", "repeat")]
    # A text that only prepares a map, such as a rubric, is not the run's report.
    texts = [task for task in _last(graph, asking) if task not in maps]
    # A map of tool calls after a specialist's map mostly delivers what that one found.
    answers = _last(graph, (task for task in maps if task.type == "sub_agent"))
    claims = (
        texts if FORMATS[format].write_document else [],
        # A last query may refine the answers or only count them, and the plan does not say which.
        [*answers, *final] if [task.type for task in final] == ["query"] else [],
        answers,
        _last(graph, maps),
        _last(graph, (task for task in own if task.type == "query" or task.grouped)),
        final,
    )
    return [task.id for task in next(filter(None, claims))]


def answering_maps(graph: Graph) -> list[str]:
    """The maps whose rows are most likely the ones to judge."""
    own = (task for task in graph if not (task.is_of_a_loop or task.is_earlier))
    maps = [task for task in own if task.shape == "map"]
    asking = [task for task in maps if task.type == "sub_agent" and not task.grouped]
    in_loops = (name for name, (task, *_) in written_ids(graph).items() if task.shape == "map")
    return [task.id for task in _last(graph, asking or maps)] or [*in_loops]


def _last(graph: Graph, tasks: Iterable[Vertex]) -> list[Vertex]:
    """The tasks on which none of the other `tasks` depends, even indirectly."""
    tasks, inputs = list(tasks), {task.id: task.inputs for task in graph}
    earlier: set[str] = set()
    found = {name for task in tasks for name in task.inputs}
    while found:
        earlier |= found
        found = {name for each in found for name in inputs[each]} - earlier
    return [task for task in tasks if task.id not in earlier]
