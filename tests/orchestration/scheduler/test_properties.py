"""Random plans, orders, failures and crashes, against a reference that runs one node at a time."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.orchestration.records import Vertex
from tests.orchestration.scheduler.simulation import World, drive

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def worlds(draw):
    graph, widths, sizes, failures = [], {}, {}, {}
    for name in "abcdef"[: draw(st.integers(1, 6))]:
        shape = draw(st.sampled_from(["single", "map", "map", "tree"]))
        needs = draw(st.sets(st.sampled_from([v.id for v in graph]), max_size=2)) if graph else ()
        source = draw(st.sampled_from([None, *sizes])) if shape == "map" else None
        if shape == "map":
            sizes[name] = sizes[source] if source else draw(st.sampled_from([0, 1, 3, 7, 270]))
        if not source and shape != "single":
            widths[name] = sizes.get(name, 11)
        nodes = {"single": [None], "map": range(sizes.get(name, 0)), "tree": [(1, 0, 2)]}[shape]
        for node in draw(st.sets(st.sampled_from(nodes), max_size=2)) if nodes else ():
            failures[name, node] = draw(st.sampled_from([1, 9]))
        vertex = Vertex(
            name,
            "sub_agent",
            shape,
            needs=tuple(sorted(needs)),
            source=source,
            delays=draw(st.sampled_from([(), (1.0,)])),
            continue_on_error=draw(st.sampled_from([True, True, True, False])),
            min_success=draw(st.sampled_from([0, 0.7])),
            pool=draw(st.integers(0, 1)),
        )
        graph.append(vertex)
    return World(tuple(graph), widths, failures)


def reference(world):
    """The nodes that fail, or None if the run must."""
    failed, sizes = set(), {}
    for task in world.graph:
        own = {
            node for (name, node), times in world.failures.items()
            if name == task.id and times > len(task.delays)
        }  # fmt: skip
        inherited = {node for name, node in failed if name == task.source}
        if own - inherited and not task.continue_on_error:
            return None
        if task.shape == "map":
            size = sizes[task.id] = sizes[task.source] if task.source else world.widths[task.id]
            good = size - len(own | inherited)
            if good < size and (good == 0 or good / size < task.min_success):
                return None
        failed |= {(task.id, node) for node in own | inherited}
        failed |= {(task.id, None)} if own and task.shape == "tree" else set()
    return failed


def failed_nodes(world):
    return {key for key, node in world.settled.items() if node.fault}


def contents(world):
    return {key: (node.digest, node.result) for key, node in world.settled.items()}


settings_of = st.fixed_dictionaries({"slots": st.integers(1, 9), "partitioned": st.booleans()})


@seeded
@given(worlds(), settings_of, st.integers(), st.lists(st.integers(1, 40), max_size=3))
def test_any_order_and_any_crashes_end_as_the_reference_and_buy_nothing_twice(
    world, how, seed, crashes
):
    random = Random(seed)
    for step in crashes:
        drive(world, random, crash_after=step, **how)
    verdict, expected = drive(world, random, **how), reference(world)
    assert (verdict.state == "failed") == (expected is None)
    if expected is not None:
        assert failed_nodes(world) == expected
        assert all((task.id, None) in world.settled for task in world.graph)
    for node, calls in world.calls.items():
        retries = len(world.vertices[node[0]].delays)
        assert calls <= 1 + min(retries, world.failures.get(node, 0))


@pytest.mark.slow
@seeded
@given(worlds(), settings_of, st.integers())
def test_a_resume_ends_like_a_clean_run_and_redoes_only_what_a_failure_touched(world, how, seed):
    random = Random(seed)
    drive(world, random, **how)
    touched = {name for name, _ in failed_nodes(world)}
    rerun = set()
    for task in world.graph:
        if (touched | rerun) & set(task.needs) or task.source in rerun:
            rerun.add(task.id)
        if task.source in touched:
            touched.add(task.id)
    finished = world.settled.keys() - failed_nodes(world)
    world.resume()
    world.failures, world.calls = {}, type(world.calls)()

    assert drive(world, random, **how).state == "completed"
    assert {name for name, _ in finished & world.calls.keys()} <= rerun
    clean = World(world.graph, world.widths, {})
    drive(clean, random, **how)
    assert contents(world) == contents(clean)


@pytest.mark.slow
@seeded
@given(worlds(), settings_of, st.integers(), st.data())
def test_no_series_of_resumes_and_crashes_shows_or_keeps_a_stale_result(world, how, seed, data):
    random, fallible, shown = Random(seed), sorted(world.failures, key=str), {}
    for _ in range(3):
        world.failures = {node: 9 for node in fallible if data.draw(st.booleans())}
        world.code = data.draw(st.sampled_from(["broke", "snapped"]))
        drive(world, random, crash_after=data.draw(st.none() | st.integers(1, 40)), **how)
        assert {name: world.result(name) for name in shown} == shown
        world.resume()
        succeeded = (task.vertex.id for task in world.progress() if task.succeeded)
        shown = {name: world.result(name) for name in succeeded}

    world.failures = {}
    assert drive(world, random, **how).state == "completed"
    clean = World(world.graph, world.widths, {})
    drive(clean, random, **how)
    assert contents(world) == contents(clean)
    assert {name: world.result(name) for name in shown} == shown
