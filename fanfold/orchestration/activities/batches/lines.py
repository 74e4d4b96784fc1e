"""The requests that a map's items would send first, and that no stored reply answers."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from fanfold.concurrency import cooperatively
from fanfold.errors import Failure
from fanfold.orchestration import validity
from fanfold.orchestration.activities import distinct, files, items
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.batches.manifest import Item
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.node_id import NodeId
from fanfold.policy.plan import AgentTask
from fanfold.specialists.models import packed
from fanfold.specialists.models.request import Request


class Line(NamedTuple):
    request: Request
    items: list[Item]


async def lines(
    context: RunContext, task: AgentTask, digest: str, indexes: Iterable[int]
) -> AsyncIterator[Line]:
    """In the order of their items."""
    requests: list[Request] = []
    waiting: list[Item] = []

    def take() -> Line:
        count = packed.fitting(requests) if requests[0].packing else 1
        own, taken = requests[:count], waiting[:count]
        del requests[:count], waiting[:count]
        for item, weight in zip(taken, packed.weights(own), strict=True):
            item.weight = weight
        return Line(packed.request_for(own) if count > 1 else own[0], taken)

    async for request, item in cooperatively(_unanswered(context, task, digest, indexes), 50):
        requests.append(request)
        waiting.append(item)
        if len(requests) >= (request.packing.size if request.packing else 1):
            yield take()
    while requests:
        yield take()


async def _unanswered(
    context: RunContext, task: AgentTask, digest: str, indexes: Iterable[int]
) -> AsyncIterator[tuple[Request, Item]]:
    for index in indexes:
        stored, node = await context.begin(NodeId(task.id, index), digest)
        due = validity.look_up(context.run, stored, node)
        if isinstance(due, validity.Due):
            attempt = Attempt(context, *due, failed_before=False)
            if found := await _first_request(attempt, task):
                yield found


async def _first_request(attempt: Attempt, task: AgentTask) -> tuple[Request, Item] | None:
    """It takes the steps that the item's own attempt will, up to its first request."""
    context, index = attempt.context, attempt.node.index or 0
    try:
        if (scope := await items.scope_of(attempt)) is None:
            return None
        prompt = await items.prompt_of(attempt, task, scope)
        terms = await context.terms(task, **scope)
        prompt = await files.with_images(context, prompt)
    except Failure:
        return None  # The item will fail by itself, at no cost.
    if task.distinct and await distinct.first_with(attempt, prompt.given + terms) != index:
        return None
    if await attempt.inherited(prompt.given, terms):
        return None
    agent = context.granted_agent(task.agent)
    request, client = await context.runner.first_request(
        task.agent, prompt, await context.schema(task)
    )
    replies, reused = attempt.replies(agent), attempt.node.usage.reused_replies
    assert replies
    if not client.reuse.applies_to(request):
        return None
    if not await client.reuse.find(request, replies):
        return request, Item(index, attempt.node.origin, replies.to_be_bought())
    if attempt.node.usage.reused_replies > reused:
        # It has claimed a reply, and finds that again only as a node that has begun.
        await context.store.nodes.put(context.run.id, attempt.node.but(state="pending"))
        context.replies.read_again([replies.to_be_bought().key])
    return None
