"""What both stores promise."""

import asyncio
import random
import time
from collections import Counter

import pytest

from fanfold import limits
from fanfold.errors import Conflict, NotFound
from fanfold.orchestration.records import Message, Request
from fanfold.orchestration.stores.protocols import scan
from fanfold.usage import Usage
from tests.orchestration.stores.conftest import a_node, a_run
from tests.support import until

AWKWARD = ["a/b\\c#d?e", "it's 100%", "\t\n\x7f", "日本語", "x" * 2000, "..", "a~b", "Run", "-", ""]


def noise(size):
    return random.Random(size).randbytes(size)


async def ids(store, **conditions):
    return [run.id for run in await store.runs(**conditions)]


async def test_of_racing_creators_one_wins_with_all_its_documents(connect):
    def documents(n):
        return {"plan": b"%d" % n, "input": noise(100_000 + n)}

    stores = [connect() for _ in range(4)]
    won = await asyncio.gather(
        *(each.create_run(a_run(created=n + 1), documents(n)) for n, each in enumerate(stores))
    )
    assert sum(won) == 1
    winner, store = won.index(True), stores[0]
    assert await store.runs() == [await store.run("run")] == [a_run(created=winner + 1)]
    assert {name: await store.document("run", name) for name in documents(0)} == documents(winner)


async def test_no_update_is_lost_between_processes(store, connect):
    def add(name):
        return lambda run: run.but(reopened=run.reopened | {name})

    stores = [store, connect(), connect()]
    await asyncio.gather(*(stores[n % 3].update_run("run", add(str(n))) for n in range(12)))
    run = await store.run("run")
    assert (len(run.reopened), run.version) == (12, 12)
    assert run.updated > 1
    assert await store.runs() == [run]


async def test_an_update_may_decline_or_refuse(store):
    def refuse(run):
        raise Conflict("no")

    assert await store.update_run("run", lambda run: None) == a_run()
    with pytest.raises(Conflict):
        await store.update_run("run", refuse)
    with pytest.raises(NotFound):
        await store.update_run("absent", refuse)
    assert await store.run("run") == a_run()


async def test_a_record_may_name_every_task_of_the_largest_plan(store):
    names = frozenset(f"{n:064}" for n in range(limits.PLAN_TASKS))
    run = await store.update_run("run", lambda run: run.but(reopened=names))
    assert await store.runs(active=True) == [await store.run("run")] == [run]


async def test_a_watcher_sees_another_process_change_or_delete_the_run(store, connect):
    assert await store.changed(a_run(), 0.01) == a_run()
    watching = asyncio.create_task(store.changed(a_run(), 60))
    stopped = await connect().update_run("run", lambda run: run.but(status="Canceled"))
    assert await watching == stopped
    await connect().delete_run("run")
    with pytest.raises(NotFound):
        await store.changed(stopped, 60)


async def test_runs_are_listed_newest_first_by_any_conditions(connect):
    store, now = connect(), time.time()
    for age, run in enumerate(
        [
            a_run("a", session="s"),
            a_run("b", session="s", agent="other", notice="owed"),
            a_run("c", session="s2", status="Failed", notice="owed"),
            a_run("d", agent="main2", status="Completed", notice="given"),
            a_run("e", session="s", status="Completed"),
        ]
    ):
        await store.create_run(run.but(created=now - age / 1000), {})
    assert await ids(store) == list("abcde")
    assert await ids(store, limit=2) == list("ab")
    assert await ids(store, before=now - 2 / 1000) == list("de")
    assert await ids(store, agent="main") == list("ace")
    assert await ids(store, session="s") == list("abe")
    assert await ids(store, agent="main", session="s", limit=2) == list("ae")
    assert await ids(store, agent="main", session="s", active=True) == ["a"]
    assert await ids(store, active=True) == list("ab")
    assert await ids(store, owed=True) == ["c"]
    assert await ids(store, agent="") == await ids(store, session="") == []

    await store.update_run("b", lambda run: run.but(status="Completed"))
    await store.update_run("c", lambda run: run.but(status="Running"))
    assert await ids(store, active=True) == list("ac")
    assert await ids(store, owed=True) == await ids(store, owed=True, agent="other") == ["b"]


async def test_any_text_serves_as_a_name(store):
    for name in AWKWARD:
        assert await store.run(name) is None
        await store.create_run(a_run(name, agent=name, session=name), {name: name.encode()})
        await store.put_node(name, a_node(0, b"1", task=name))
        await store.add_messages(name, name, [Message("user", name)])
    for name in AWKWARD:
        assert await ids(store, agent=name) == await ids(store, session=name) == [name]
        assert await store.document(name, name) == name.encode()
        assert await store.nodes(name, name, 0, 9) == [a_node(0, task=name).but(size=1)]
        assert await store.messages(name, name, 9) == [Message("user", name)]


async def test_a_document_is_replaced_whole(store):
    assert await store.document("run", "items/0") is None
    for body in (noise(200_000), b"small", noise(60_000)):
        await store.put_document("run", "items/0", body)
        assert await store.document("run", "items/0") == body


async def test_the_largest_result_and_question_pass_through(store, connect):
    question = Request("r", "ask", "é" * 200_000, {})
    large = a_node(0, noise(limits.RESULT_BYTES))
    asking = a_node(task="ask", state="waiting", requests=(question,))
    await asyncio.gather(store.put_node("run", large), store.put_node("run", asking))
    other = connect()
    assert await other.node("run", "map", 0) == large
    assert await other.nodes("run", "map", 0, 1, results=True) == [large]
    assert await other.nodes("run", "map", 0, 1) == [large.but(result=b"")]
    assert await other.task_nodes("run") == [asking]


@pytest.mark.parametrize(("count", "tasks", "size"), [(620, 1, 9), (120, 120, 9), (90, 1, 59_000)])
async def test_any_number_of_nodes_may_be_written_at_once(store, count, tasks, size):
    nodes = [a_node(n, noise(size), task=f"t{n % tasks}") for n in range(count)]
    await asyncio.gather(*(store.put_node("run", node) for node in nodes))
    found = [node async for node in scan(store, "run", "t0", 0, count, results=True)]
    assert found == nodes[::tasks]
    assert sum(tally.size for tally in await store.tallies("run")) == count * size


async def test_nodes_are_selected_by_task_range_and_state(store):
    nodes = [a_node(n, state="failed" if n % 5 == 0 else "completed") for n in range(30)]
    others = [a_node(), a_node(3, task="map.1"), a_node(3, task="map2")]
    await asyncio.gather(*(store.put_node("run", node) for node in nodes + others))
    assert await store.nodes("run", "map", -1, 12) == nodes[:12]
    assert await store.nodes("run", "map", 9, 9) == []
    assert await store.nodes("run", "map", 1, 99, state="failed", limit=3) == nodes[5:20:5]
    assert await store.task_nodes("run") == [await store.node("run", "map")] == [a_node()]
    assert await store.node("run", "map", 30) is None


async def test_a_result_is_written_once_in_an_epoch(store, connect):
    first = a_node(0, b"1")
    await asyncio.gather(store.put_node("run", first), store.put_node("run", a_node(0, b"2")))
    await connect().put_node("run", a_node(0, b"3"))
    await store.put_node("run", a_node(0, state="running"))
    assert await store.node("run", "map", 0) == first

    await store.put_node("run", later := a_node(0, state="running", epoch=2))
    await connect().put_node("run", first)
    assert await store.node("run", "map", 0) == later


async def test_an_earlier_epoch_and_a_deleted_run_take_no_nodes(store, connect):
    await connect().update_run("run", lambda run: run.but(epoch=2))
    for run_id in ("run", "absent"):
        await store.put_node(run_id, a_node(0))
        assert await store.node(run_id, "map", 0) is None


async def test_tallies_stay_exact_while_processes_write_the_same_nodes(store, connect):
    async def write(writer, seed):
        choose = random.Random(seed)
        for _ in range(15):
            tokens = choose.randrange(100)
            node = a_node(
                choose.randrange(12),
                b"x" * choose.randrange(9),
                state=choose.choice(["running", "running", "failed", "completed"]),
                epoch=choose.choice([1, 2]),
                usage=Usage(tokens, 1, tokens + 1, tokens / 4),
            )
            await writer.put_node("run", node)

    stores = [store, connect(), connect()]
    await asyncio.gather(*(write(stores[seed % 3], seed) for seed in range(6)))
    nodes, tallies = await store.nodes("run", "map", 0, 12), await store.tallies("run")
    counted = Counter((node.epoch, node.state) for node in nodes)
    assert {(tally.epoch, tally.state): tally.nodes for tally in tallies} == counted
    for part in (lambda of: of.size, lambda of: of.usage.total_tokens, lambda of: of.usage.cost):
        assert sum(map(part, tallies)) == sum(map(part, nodes))


async def test_writes_that_nobody_awaits_arrive_soon_or_at_closing(store, connect):
    store.note_node("run", a_node(0, state="running"))
    await until(lambda: store.node("run", "map", 0))
    leaving = connect()
    leaving.note_node("run", a_node(1, state="running"))
    leaving.log("run", {"event": "last words"})
    await leaving.close()
    assert await store.node("run", "map", 1)
    assert [entry["event"] for entry in await store.logs("run")] == ["last words"]


async def test_a_follower_misses_no_entry_of_several_writers(store, connect):
    async def write(writer, name):
        for n in range(40):
            await asyncio.to_thread(writer.log, "run", {"event": name, "n": n})
            await asyncio.sleep(0.005)

    async def follow():
        seen.extend(await store.logs("run", after=seen[-1]["seq"] if seen else 0, limit=25))
        return len(seen) >= 160

    seen = []
    await asyncio.gather(until(follow), *(write(connect(), name) for name in "abcd"))
    for name in "abcd":
        assert [entry["n"] for entry in seen if entry["event"] == name] == list(range(40))
    assert seen == await store.logs("run")


async def test_a_log_is_selected_by_node_and_event(store):
    nodes = ["map[1]", "map[10]", "map.1[0]", "map2", None] * 500
    for n, node in enumerate(nodes):
        store.log("run", {"event": f"e{n % 2}", "node_id": node, "text": noise(n % 200).hex()})
    store.log("other", {"event": "e0"})
    await until(lambda: store.logs("other"))
    everything = await store.logs("run", limit=9999)
    assert [entry["node_id"] for entry in everything] == nodes
    assert await store.logs("run", after=everything[998]["seq"], limit=3) == everything[999:1002]
    assert await store.logs("run", node="map[1]") == everything[::5]
    assert await store.logs("run", node="map[1]", events=["e0"]) == everything[::10]
    assert len(await store.logs("run", node="map", limit=9999)) == 1500
    assert await store.logs("run", events=[]) == []


async def test_deleting_a_run_frees_its_id_and_spares_the_others(store, connect):
    await store.create_run(a_run("run2"), {"plan": b"{}"})
    for run_id in ("run", "run2"):
        store.log(run_id, {"event": "e"})
        await store.put_node(run_id, a_node(0, noise(70_000)))
        await store.put_node(run_id, a_node())
        await until(lambda run_id=run_id: store.logs(run_id))
    await connect().delete_run("run")
    await store.delete_run("absent")

    assert await ids(store) == await ids(store, active=True) == ["run2"]
    assert await store.document("run", "plan") is None
    assert await store.logs("run") == await store.tallies("run") == []
    assert await store.task_nodes("run") == []
    assert (await store.node("run2", "map", 0)).result == noise(70_000)

    assert await store.create_run(a_run(), {})
    await store.put_node("run", a_node(0, b"new"))
    assert (await store.node("run", "map", 0)).result == b"new"
    assert [tally.nodes for tally in await store.tallies("run")] == [1]
    store.log("run", {"event": "first"})
    [first] = await until(lambda: store.logs("run"))
    connect().log("run", {"event": "second"})
    await until(lambda: store.logs("run", after=first["seq"]))


async def test_a_chat_keeps_its_order_until_it_has_long_been_silent(store):
    said = [Message("user", "q" * 100_000), *(Message("assistant", str(n)) for n in range(5))]
    await store.add_messages("main", "quiet", said)
    await store.add_messages("main", "busy", said[:2])
    cutoff = time.time()
    await store.add_messages("main", "busy", said[2:])
    assert await store.messages("main", "busy", 5) == said[1:]
    assert await store.messages("other", "busy", 5) == []

    await store.delete_messages(cutoff)
    assert await store.messages("main", "quiet", 9) == []
    assert await store.messages("main", "busy", 9) == said
