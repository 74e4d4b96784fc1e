"""What every store promises."""

import asyncio
import random
import time
from collections import Counter

import pytest

from fanfold import limits
from fanfold.errors import Conflict, NotFound
from fanfold.orchestration.records import Message, Question, Reply
from fanfold.orchestration.stores.protocols import scan
from fanfold.usage import Usage
from tests.orchestration.stores.conftest import a_node, a_run
from tests.support import until

AWKWARD = ["a/b\\c#d?e", "it's 100%", "\t\n\x7f", "日本語", "x" * 2000, "..", "a~b", "Run", "-", ""]
AWKWARD += ["a\0b", "a\x010b", "ab", "%s ?1 \\'; --"]


def noise(size):
    return random.Random(size).randbytes(size)


async def ids(store, **conditions):
    return [run.id for run in await store.runs.find(**conditions)]


async def test_of_racing_creators_one_wins_with_all_its_documents(connect):
    def documents(n):
        return {"plan": b"%d" % n, "input": noise(100_000 + n)}

    stores = [connect() for _ in range(4)]
    won = await asyncio.gather(
        *(each.runs.create(a_run(created=n + 1), documents(n)) for n, each in enumerate(stores))
    )
    assert sum(won) == 1
    winner, store = won.index(True), stores[0]
    assert await store.runs.find() == [await store.runs.get("run")] == [a_run(created=winner + 1)]
    assert {name: await store.documents.get("run", name) for name in documents(0)} == documents(
        winner
    )


async def test_no_update_is_lost_between_processes(store, connect):
    def add(name):
        return lambda run: run.but(possibly_stale_tasks=run.possibly_stale_tasks | {name})

    stores = [store, connect(), connect()]
    await asyncio.gather(*(stores[n % 3].runs.update("run", add(str(n))) for n in range(12)))
    run = await store.runs.get("run")
    assert (len(run.possibly_stale_tasks), run.version) == (12, 12)
    assert run.updated > 1
    assert await store.runs.find() == [run]


async def test_an_update_may_decline_or_refuse(store):
    def refuse(run):
        raise Conflict("no")

    assert await store.runs.update("run", lambda run: None) == a_run()
    with pytest.raises(Conflict):
        await store.runs.update("run", refuse)
    with pytest.raises(NotFound):
        await store.runs.update("absent", refuse)
    assert await store.runs.get("run") == a_run()


async def test_a_record_may_name_every_task_of_the_largest_plan(store):
    names = frozenset(f"{n:064}" for n in range(limits.PLAN_TASKS))
    run = await store.runs.update("run", lambda run: run.but(possibly_stale_tasks=names))
    assert await store.runs.find(active=True) == [await store.runs.get("run")] == [run]


async def test_a_watcher_sees_another_process_change_or_delete_the_run(store, connect):
    assert await store.runs.changed(a_run(), 0.01) == a_run()
    watching = asyncio.create_task(store.runs.changed(a_run(), 60))
    stopped = await connect().runs.update("run", lambda run: run.but(status="Canceled"))
    assert await watching == stopped
    await connect().runs.delete("run")
    with pytest.raises(NotFound):
        await store.runs.changed(stopped, 60)


async def test_runs_are_listed_newest_first_by_any_conditions(connect):
    store, now = connect(), time.time()
    for age, run in enumerate(
        [
            a_run("a", session="s"),
            a_run("b", session="s", agent="other", notification="owed"),
            a_run("c", session="s2", status="Failed", notification="owed"),
            a_run("d", agent="main2", status="Completed", notification="given"),
            a_run("e", session="s", status="Completed"),
        ]
    ):
        await store.runs.create(run.but(created=now - age / 1000), {})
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

    await store.runs.update("b", lambda run: run.but(status="Completed"))
    await store.runs.update("c", lambda run: run.but(status="Running"))
    assert await ids(store, active=True) == list("ac")
    assert await ids(store, owed=True) == await ids(store, owed=True, agent="other") == ["b"]


async def test_any_text_serves_as_a_name(store):
    for name in AWKWARD:
        assert await store.runs.get(name) is None
        await store.runs.create(a_run(name, agent=name, session=name), {name: name.encode()})
        await store.nodes.put(name, a_node(0, b"1", task=name))
        await store.chats.add(name, name, [Message("user", name)])
    for name in AWKWARD:
        assert await ids(store, agent=name) == await ids(store, session=name) == [name]
        assert await store.documents.get(name, name) == name.encode()
        assert await store.nodes.items(name, name, range(9)) == [a_node(0, task=name).but(size=1)]
        assert await store.chats.last(name, name, 9) == [Message("user", name)]


async def test_a_document_is_replaced_whole(store):
    assert await store.documents.get("run", "items/0") is None
    for body in (noise(200_000), b"small", noise(60_000)):
        await store.documents.put("run", "items/0", body)
        assert await store.documents.get("run", "items/0") == body


async def test_the_largest_result_and_question_pass_through(store, connect):
    question = Question("r", "ask", "é" * 200_000, {})
    large = a_node(0, noise(limits.RESULT_BYTES))
    asking = a_node(task="ask", state="waiting", questions=(question,))
    await asyncio.gather(store.nodes.put("run", large), store.nodes.put("run", asking))
    other = connect()
    assert await other.nodes.get("run", "map", 0) == large
    assert await other.nodes.items("run", "map", range(1), results=True) == [large]
    assert await other.nodes.items("run", "map", range(1)) == [large.but(result=b"")]
    assert await other.nodes.tasks("run") == [asking]


@pytest.mark.parametrize(("count", "tasks", "size"), [(620, 1, 9), (120, 120, 9), (90, 1, 59_000)])
async def test_any_number_of_nodes_may_be_written_at_once(store, count, tasks, size):
    nodes = [a_node(n, noise(size), task=f"t{n % tasks}") for n in range(count)]
    await asyncio.gather(*(store.nodes.put("run", node) for node in nodes))
    found = [node async for node in scan(store.nodes, "run", "t0", range(count), results=True)]
    assert found == nodes[::tasks]
    assert sum(tally.size for tally in await store.nodes.tallies("run")) == count * size


async def test_nodes_are_selected_by_task_range_and_state(store):
    nodes = [a_node(n, state="failed" if n % 5 == 0 else "completed") for n in range(30)]
    others = [a_node(), a_node(3, task="map.1"), a_node(3, task="map2")]
    await asyncio.gather(*(store.nodes.put("run", node) for node in nodes + others))
    assert await store.nodes.items("run", "map", range(-1, 12)) == nodes[:12]
    assert await store.nodes.items("run", "map", range(9, 9)) == []
    assert (
        await store.nodes.items("run", "map", range(1, 99), state="failed", limit=3)
        == nodes[5:20:5]
    )
    assert await store.nodes.tasks("run") == [await store.nodes.get("run", "map")] == [a_node()]
    assert await store.nodes.get("run", "map", 30) is None


async def test_a_result_is_written_once_in_an_epoch(store, connect):
    first = a_node(0, b"1")
    await asyncio.gather(store.nodes.put("run", first), store.nodes.put("run", a_node(0, b"2")))
    await connect().nodes.put("run", a_node(0, b"3"))
    await store.nodes.put("run", a_node(0, state="running"))
    assert await store.nodes.get("run", "map", 0) == first

    await store.nodes.put("run", later := a_node(0, state="running", epoch=2))
    await connect().nodes.put("run", first)
    assert await store.nodes.get("run", "map", 0) == later


async def test_an_earlier_epoch_and_a_deleted_run_take_no_nodes(store, connect):
    await connect().runs.update("run", lambda run: run.but(epoch=2))
    for run_id in ("run", "absent"):
        await store.nodes.put(run_id, a_node(0))
        assert await store.nodes.get(run_id, "map", 0) is None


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
            await writer.nodes.put("run", node)

    stores = [store, connect(), connect()]
    await asyncio.gather(*(write(stores[seed % 3], seed) for seed in range(6)))
    nodes, tallies = (
        await store.nodes.items("run", "map", range(12)),
        await store.nodes.tallies("run"),
    )
    counted = Counter((node.epoch, node.state) for node in nodes)
    assert {(tally.epoch, tally.state): tally.nodes for tally in tallies} == counted
    for part in (lambda of: of.size, lambda of: of.usage.total_tokens, lambda of: of.usage.cost):
        assert sum(map(part, tallies)) == sum(map(part, nodes))


async def test_writes_that_nobody_awaits_arrive_soon_or_at_closing(store, connect):
    store.nodes.note("run", a_node(0, state="running"))
    await until(lambda: store.nodes.get("run", "map", 0))
    leaving = connect()
    leaving.nodes.note("run", a_node(1, state="running"))
    leaving.logs.append("run", {"event": "last words"})
    await leaving.close()
    assert await store.nodes.get("run", "map", 1)
    assert [entry["event"] for entry in await store.logs.read("run")] == ["last words"]


async def test_a_follower_misses_no_entry_of_several_writers(store, connect):
    async def write(writer, name):
        for n in range(40):
            await asyncio.to_thread(writer.logs.append, "run", {"event": name, "n": n})
            await asyncio.sleep(0.005)

    async def follow():
        seen.extend(await store.logs.read("run", after=seen[-1]["seq"] if seen else 0, limit=25))
        return len(seen) >= 160

    seen = []
    await asyncio.gather(until(follow), *(write(connect(), name) for name in "abcd"))
    for name in "abcd":
        assert [entry["n"] for entry in seen if entry["event"] == name] == list(range(40))
    assert seen == await store.logs.read("run")


async def test_a_log_is_selected_by_node_and_event(store):
    nodes = ["map[1]", "map[10]", "map.1[0]", "map2", None] * 500
    for n, node in enumerate(nodes):
        store.logs.append(
            "run", {"event": f"e{n % 2}", "node_id": node, "text": noise(n % 200).hex()}
        )
    store.logs.append("other", {"event": "e0"})
    await until(lambda: store.logs.read("other"))
    everything = await store.logs.read("run", limit=9999)
    assert [entry["node_id"] for entry in everything] == nodes
    assert (
        await store.logs.read("run", after=everything[998]["seq"], limit=3) == everything[999:1002]
    )
    assert await store.logs.read("run", node="map[1]") == everything[::5]
    assert await store.logs.read("run", node="map[1]", events=["e0"]) == everything[::10]
    assert len(await store.logs.read("run", node="map", limit=9999)) == 1500
    assert await store.logs.read("run", events=[]) == []


async def test_deleting_a_run_frees_its_id_and_spares_the_others(store, connect):
    await store.runs.create(a_run("run2"), {"plan": b"{}"})
    for run_id in ("run", "run2"):
        store.logs.append(run_id, {"event": "e"})
        await store.nodes.put(run_id, a_node(0, noise(70_000)))
        await store.nodes.put(run_id, a_node())
        await until(lambda run_id=run_id: store.logs.read(run_id))
    await connect().runs.delete("run")
    await store.runs.delete("absent")

    assert await ids(store) == await ids(store, active=True) == ["run2"]
    assert await store.documents.get("run", "plan") is None
    assert await store.logs.read("run") == await store.nodes.tallies("run") == []
    assert await store.nodes.tasks("run") == []
    assert (await store.nodes.get("run2", "map", 0)).result == noise(70_000)

    assert await store.runs.create(a_run(), {})
    await store.nodes.put("run", a_node(0, b"new"))
    assert (await store.nodes.get("run", "map", 0)).result == b"new"
    assert [tally.nodes for tally in await store.nodes.tallies("run")] == [1]
    store.logs.append("run", {"event": "first"})
    [first] = await until(lambda: store.logs.read("run"))
    connect().logs.append("run", {"event": "second"})
    await until(lambda: store.logs.read("run", after=first["seq"]))


async def test_a_chat_keeps_its_order_until_it_has_long_been_silent(store):
    said = [Message("user", "q" * 100_000), *(Message("assistant", str(n)) for n in range(5))]
    await store.chats.add("main", "quiet", said)
    for session in ("quiet", "busy"):
        await store.chats.attach("main", session, "rows", noise(70_000))
    await store.chats.add("main", "busy", said[:2])
    cutoff = time.time()
    await store.chats.add("main", "busy", said[2:])
    assert await store.chats.last("main", "busy", 5) == said[1:]
    assert await store.chats.last("other", "busy", 5) == []

    await store.chats.delete(cutoff)
    assert await store.chats.last("main", "quiet", 9) == []
    assert await store.chats.last("main", "busy", 9) == said
    assert await store.chats.attachment("main", "quiet", "rows") is None
    assert await store.chats.attachment("main", "busy", "rows") == noise(70_000)
    assert await store.chats.attachment("other", "busy", "rows") is None


async def test_an_attachment_without_messages_is_replaced_and_kept_as_long_as_a_message(store):
    await store.chats.attach("main", "s", "latest", b"old")
    cutoff = time.time()
    await store.chats.attach("main", "s", "latest", b"new")
    await store.chats.delete(cutoff)
    assert await store.chats.attachment("main", "s", "latest") == b"new"
    assert await store.chats.last("main", "s", 9) == []
    await store.chats.delete(time.time() + 1)
    assert await store.chats.attachment("main", "s", "latest") is None


async def test_a_timer_ticks_again_only_once_its_last_tick_is_handled(store):
    assert await store.timers.last("timer:a", "daily") is None
    await store.timers.begin("timer:a", "daily", 1.0)
    assert await store.timers.tick("timer:a", "daily", 2.0, b"first")
    assert not await store.timers.tick("timer:a", "daily", 3.0, b"second")
    assert await store.timers.last("timer:a", "daily") == 2.0
    assert await store.timers.last("timer:a", "hourly") is None

    queue = store.queues.open("timer:a")
    [tick] = await queue.receive(9)
    await queue.set_aside(tick, "it_broke", "why")
    [aside] = await store.queues.list_set_aside(9, body_bytes=3)
    assert (aside.queue, aside.message.body, aside.code) == ("timer:a", b"fir", "it_broke")
    assert await store.timers.tick("timer:a", "daily", 4.0, b"third")


async def test_of_servers_that_saw_the_same_last_tick_one_ticks(store, connect):
    await store.timers.begin("timer:a", "daily", 1.0)
    ticks = (connect().timers.tick("timer:a", "daily", 2.0, b"", last=1.0) for _ in range(4))
    assert sum(await asyncio.gather(*ticks)) == 1
    queue = store.queues.open("timer:a")
    [tick] = await queue.receive(9)
    await queue.acknowledge(tick)
    assert not await store.timers.tick("timer:a", "daily", 2.1, b"", last=1.0)


async def test_a_receiver_that_lost_a_message_cannot_release_it(store, connect):
    queue, other = store.queues.open("jobs"), connect().queues.open("jobs")
    await queue.send(b"1")
    [stale] = await queue.receive(9)
    await queue.postpone(stale, 0)
    assert len(await other.receive(9)) == 1
    await queue.postpone(stale, 0)
    assert await queue.receive(9) == []


async def test_a_lease_is_decided_atomically_and_ends_by_time_or_by_choice(store, connect):
    def if_room(others):
        return b"terms" if len(others) < 2 else None

    won = await asyncio.gather(*(connect().leases.hold("a", n, 60, if_room) for n in "0123"))
    first, second = (str(n) for n in range(4) if won[n])
    assert await store.leases.holders("a") == {first: b"terms", second: b"terms"}
    assert await store.leases.hold("a", first, 0, if_room)
    assert await store.leases.holders("a") == {second: b"terms"}
    assert not await store.leases.hold("a", second, 60, lambda _: None)
    assert await store.leases.holders("a") == await store.leases.holders("b") == {}


def a_reply(id, bought, message=b"text"):
    fields = {"key": "k", "run": "run", "node": "map[0]", "place": "", "usage": Usage()}
    return Reply(id=id, bought=bought, message=message, **fields)


async def test_replies_land_before_the_next_node_and_are_deleted_by_age(store, connect):
    old = [a_reply(f"old{n}", 10 + n / 1000, b"x" * 70_000 * (n < 2)) for n in range(120)]
    for number, replies in enumerate((old, [new := a_reply("new", 20)])):
        for reply in replies:
            store.replies.add(reply)
        store.replies.forget("run", old[5:6])
        await store.nodes.put("run", a_node(number))
    other = connect().replies
    found = await other.find("k", 0)
    assert sorted(found, key=lambda reply: reply.bought) == [*old[:5], *old[6:], new]
    assert (await other.find("k", 15), await other.find("other", 0)) == ([new], [])
    await other.delete(15)
    assert await other.find("k", 0) == [new]


async def test_a_run_claims_a_reply_once_and_its_claims_go_with_it(store, connect):
    reply, other = a_reply("a", 1), connect().replies
    won = await asyncio.gather(
        store.replies.claim("run", "x", reply), other.claim("run", "y", reply)
    )
    assert sorted(won) == [False, True]
    assert await other.claim("another run", "x", reply)
    store.replies.note_claim("run", "z", a_reply("b", 1))
    await store.nodes.put("run", a_node())
    assert await other.claims("run", "k") == {"a": "x" if won[0] else "y", "b": "z"}
    await store.runs.delete("run")
    assert await other.claims("run", "k") == {}
