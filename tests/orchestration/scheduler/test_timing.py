"""How long plans take on a pretend clock: a node starts the moment that it can."""

import heapq
from itertools import count

from fanfold.orchestration.records import Allowance, Vertex
from fanfold.orchestration.scheduler.commands import End, Expand, Perform
from fanfold.orchestration.scheduler.core import Scheduler
from fanfold.orchestration.scheduler.events import Finished, Started
from fanfold.orchestration.scheduler.outcomes import Completed, Expanded


def ends(graph, seconds, slots=32, width=0):
    """When each task ends, if a node of task T takes `seconds[T]`."""
    scheduler = Scheduler(graph, Allowance(10**6, slots, 10**9))
    agenda, order, ended = [(0, 0, Started())], count(1), {}
    while True:
        now, _, event = heapq.heappop(agenda)
        for command in scheduler.handle(event):
            if isinstance(command, End):
                return ended
            at = ended[command.task] = now + seconds[command.task] * isinstance(command, Perform)
            outcome = Expanded(width) if isinstance(command, Expand) else Completed()
            heapq.heappush(agenda, (at, next(order), Finished(command, outcome)))


def task(id, *needs, shape="single"):
    return Vertex(id, "sub_agent", shape, needs=needs)


def test_a_5_and_5_second_branch_beside_a_20_second_one_takes_20():
    graph = (task("a"), task("b", "a"), task("slow"), task("join", "b", "slow"))
    seconds = {"a": 5, "b": 5, "slow": 20, "join": 0}
    assert ends(graph, seconds) == {"a": 5, "b": 10, "slow": 20, "join": 20}


def test_a_large_map_does_not_starve_another_branch():
    graph = (task("big", shape="map"), task("a"), task("b", "a"))
    ended = ends(graph, {"big": 1, "a": 1, "b": 1}, slots=10, width=1000)
    assert ended["b"] <= 3
    assert ended["big"] == 101


def test_ten_thousand_items_fill_32_slots_and_no_more():
    assert ends((task("big", shape="map"),), {"big": 1}, width=10_000) == {"big": 313}


def test_a_chain_of_2000_tasks_needs_no_deep_stack():
    graph = tuple(task(f"t{i}", *[f"t{i - 1}"][:i]) for i in range(2000))
    assert ends(graph, {vertex.id: 1 for vertex in graph})["t1999"] == 2000
