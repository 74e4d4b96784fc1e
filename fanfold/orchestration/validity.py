"""When a stored result still counts. Redelivery, recovery and resume all follow from this.

A scheduler always starts from nothing, and issues every job again. A job is done only if the
node that is stored for it does not count, by these rules:

1. A node counts if nothing that its task waits for has changed. Its `digest` says so: it names the
   versions of those tasks' results. A result's version changes when its own digest does, or when
   other items are missing from it.
2. A node with another digest is superseded. If it is a call, it still counts when its prompt or
   arguments come out the same, wherever its item now stands in the array. A wait or an approval
   does not: a person must see what has changed.
3. A failure counts until the run is resumed. Each resume or takeover begins a new `epoch`, and
   `Run.resumed` is the epoch of the latest resume.
4. Only the latest epoch may store a node, so a process that was taken over changes no result.

A resume therefore tries the failures again. Where one is fixed, digests change downstream, and
the calls that are then given something else run again. Until the scheduler gets there, nobody knows
which those are, so the tasks in `Run.possibly_stale_tasks` are shown as pending.

Digests and keys are stored. Computing one differently would buy finished work again.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import count
from typing import NamedTuple

from fanfold import limits
from fanfold.errors import Failure
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import SETTLED, Fault, Graph, Node, Run, State, Tally, Vertex
from fanfold.usage import Usage
from fanfold.values import digest

# Rule 1: naming inputs.


def task_digest(task: str, inputs: Iterable[str]) -> str:
    """`inputs` has the version of each task that it needs, and the digest of a map it follows."""
    return digest(task, *inputs)[:16]


def result_version(task_digest: str, fault: Fault | None, checksum: int) -> str:
    """`checksum` is the sum of `failure_checksum` over a map's failed items."""
    return f"{task_digest} {fault and _failure_version(fault)} {checksum}"


def failure_checksum(index: int, fault: Fault) -> int:
    """A number, so that items can be added up in any order and on any machine."""
    return int(digest(str(index), _failure_version(fault))[:10], 16)


def _failure_version(fault: Fault) -> str:
    # A node may fail with A, then B, then A again. Without `since`, the second A would bring back
    # the first one's digests, and with them results that were replaced under B.
    return f"{fault.code} {fault.since}"


def chunk_digest(task_digest: str, windows: Iterable[str]) -> str:
    """Another model or window cuts a reduce into other chunks, so it is an input too."""
    return digest(task_digest, *windows)[:16]


def question_id(run: Run, node: Node) -> str:
    """A question that is asked again after a resume is new, so the old answer cannot serve."""
    return digest(run.id, str(node.id), node.digest, str(node.epoch), "approval")[:16]


def made_from(stored: Node | None, digest: str) -> Node | None:
    """The stored node, if it was made from these inputs."""
    return stored if stored and stored.digest == digest else None


def was_split(stored: Node | None, digest: str, width: int) -> bool:
    """A chunk that is too long is halved, and the first half is stored under the same name.

    So a stored chunk that is narrower than `width` shows that this one was split.
    """
    chunk = made_from(stored, digest)
    return chunk is not None and (chunk.width or 0) < width


# Rule 2: calls that are given the same again.


def input_hash(text: str) -> str:
    return digest(text)[:32]


def origin_of(node: Node) -> int | None:
    """An item's number for life. It is the item's index, unless a resume has moved the item."""
    return node.index if node.origin is None else node.origin


def original_id(node: Node) -> NodeId:
    """Its id before any resume moved it."""
    return NodeId(node.id.task, origin_of(node), node.id.level)


def match_origins(earlier: Mapping[int, str], now: Sequence[str]) -> list[int]:
    """The origin of each item of a changed array, from what the items were and are given.

    Items that are given the same are still different calls, so no origin is used twice.
    """
    origins = {index: index for index, each in enumerate(now) if earlier.get(index) == each}
    unused: dict[str, deque[int]] = defaultdict(deque)
    for origin in sorted(earlier.keys() - origins.keys()):
        unused[earlier[origin]].append(origin)
    for index, each in enumerate(now):
        if index not in origins and unused.get(each):
            origins[index] = unused[each].popleft()
    # An item that is given something new may be an old one whose input was fixed, and a later
    # map may give it the same as before. So it keeps its index if that is free.
    taken, fresh = set(origins.values()), count(max(len(now), max(earlier, default=0) + 1))
    return [
        origins[index] if index in origins else next(fresh) if index in taken else index
        for index in range(len(now))
    ]


def inherit(node: Node, superseded: Node | None) -> Node:
    """`node`, with the key and any result of a superseded node that was given the same."""
    if not superseded or (superseded.input_hash, superseded.width) != (node.input_hash, node.width):
        return node
    node = node.but(first_digest=superseded.first_digest or superseded.digest, key=superseded.key)
    if superseded.state != "completed" or superseded.terms_hash != node.terms_hash:
        return node
    return node.but(state="completed", result=superseded.result, size=superseded.size)


def idempotency_key(run: Run, node: Node) -> str:
    """It stays the same for as long as the node is given the same."""
    name = str(original_id(node))
    return f"af-wf-task-v1:{node.key or digest(run.id, name, node.first_digest or node.digest)}"


# Rules 1 and 3: looking a job up.


class Kept(NamedTuple):
    """The stored node answers the job."""

    node: Node
    confirm: bool
    """It was in doubt. Storing it again, under today's epoch, shows it as settled."""


class Due(NamedTuple):
    """The job must be done."""

    node: Node
    earlier: Node | None
    """An earlier attempt with the same inputs, such as one that is waiting."""


def begin(
    run: Run, stored: Node | None, task: str, index: int | None, digest: str, now: float
) -> Node:
    """A node as it starts. Tokens that earlier attempts used stay on its account."""
    earlier = made_from(stored, digest)
    crashes = earlier.crashes if earlier else 0
    if earlier and earlier.epoch < run.resumed:
        # Its tool has probably been fixed, so it need not run alone unless it kills again.
        crashes = min(crashes, limits.CRASHES - 2)
    return Node(
        task=task,
        index=index,
        digest=digest,
        epoch=run.epoch,
        state="running",
        crashes=crashes,
        started=now,
        usage=copy(stored.usage) if stored else Usage(),
    )


def look_up(run: Run, stored: Node | None, node: Node) -> Kept | Due:
    """Whether `node`, which is about to start, needs to."""
    earlier = made_from(stored, node.digest)
    if not earlier or _is_retried(run, earlier):
        return Due(node, None)
    if earlier.state not in SETTLED:
        return Due(node.but(attempt=max(node.attempt, earlier.attempt)), earlier)
    if earlier.state == "failed" and earlier.attempt < node.attempt:
        return Due(node, earlier)
    if _is_stale(run, earlier):
        return Kept(earlier.but(epoch=run.epoch), confirm=True)
    return Kept(earlier, confirm=False)


def failed(run: Run, stored: Node | None, node: Node, failure: Failure, blame: str) -> Node:
    """`node` once it has failed. If that suspends the run, the node is only unfinished."""
    before = stored.fault if stored else None
    since = before.since if before and before.code == failure.code else run.epoch
    state = "pending" if failure.severity == "suspend" else "failed"
    return node.but(state=state, fault=Fault.of(failure, blame, since))


def failed_before(run: Run, stored: Node | None) -> bool:
    """Whether the node had failed, or had suspended the run, in an earlier epoch."""
    return bool(stored and stored.fault and stored.fault.since < run.epoch)


def will_retry(node: Node, task: Vertex) -> bool:
    """Whether the scheduler is to try a node again that has failed."""
    is_transient = node.fault is not None and node.fault.severity == "transient"
    return is_transient and node.attempt <= len(task.delays)


def _is_retried(run: Run, stored: Node | Tally) -> bool:
    return stored.state == "failed" and stored.epoch < run.resumed


# Rule 4: epochs.


def replaces(node: Node, stored: Node | None) -> bool:
    """Whether a write may land. Within an epoch, the first completed result stands."""
    if not stored or stored.epoch < node.epoch:
        return True
    return stored.epoch == node.epoch and stored.state != "completed"


def taken_over(run: Run) -> Run:
    """The run in a new epoch, in which its failures still count."""
    return run.but(epoch=run.epoch + 1)


def resumed(run: Run, graph: Graph, unfinished: Iterable[str], unstarted: Iterable[str]) -> Run:
    """The run in a new epoch, in which all that follows `unfinished` is possibly stale.

    If the run stopped again before it got to such a task, that task is in `unstarted`, and is still
    possibly stale.
    """
    dependants = defaultdict(list)
    for vertex in graph:
        for name in vertex.inputs:
            dependants[name].append(vertex.id)
    stale, frontier = set(run.possibly_stale_tasks.intersection(unstarted)), list(unfinished)
    while frontier:
        found = dependants.pop(frontier.pop(), [])
        stale.update(found)
        frontier += found
    return run.but(
        epoch=run.epoch + 1, resumed=run.epoch + 1, possibly_stale_tasks=frozenset(stale)
    )


# What readers are shown. Stopping or resuming a run rewrites no nodes, however many it has.


def state_of(run: Run, stored: Node | Tally) -> State:
    if stored.state == "running":
        return "running" if run.is_active_in(stored.epoch) else "pending"
    if stored.state == "waiting":
        return "waiting" if run.active else "pending"
    return "pending" if _is_retried(run, stored) or _is_stale(run, stored) else stored.state


def is_current_task(run: Run, node: Node) -> bool:
    """A possibly stale task counts as not started, unless it has an open question or a deadline."""
    return node.state == "waiting" or not _is_stale(run, node)


def is_part_of(task: Node, part: Node | Tally) -> bool:
    """An item stays in the store when a resume gives its map another array."""
    return part.digest == task.digest


def is_current_item(run: Run, task: Node, item: Node) -> bool:
    return is_part_of(task, item) and state_of(run, item) != "pending"


def _is_stale(run: Run, stored: Node | Tally) -> bool:
    return (
        isinstance(stored, Node)
        and stored.epoch < run.resumed
        and str(stored.id) in run.possibly_stale_tasks
    )
