"""A node that asks a specialist: once, or as often as its votes and its review need."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from itertools import count
from typing import Any

from fanfold.orchestration.activities import deliberation, files
from fanfold.orchestration.activities.attempt import Attempt, timeout_of
from fanfold.orchestration.activities.deliberation import VERDICT, Ask, Envelope
from fanfold.orchestration.records import Node
from fanfold.policy.plan import AgentTask, Schema
from fanfold.specialists.call_keys import CallKeys
from fanfold.specialists.catalog import Agent
from fanfold.specialists.prompt import Prompt
from fanfold.waits import holding


async def ask(
    current: Attempt,
    task: AgentTask,
    slug: str,
    prompt: Prompt,
    *,
    scope: Mapping[str, Any] = {},
    place: str = "",
    is_final: bool = True,
) -> Node:
    """`place` tells apart the calls of one reduce, of which only the final one is reviewed."""
    context, review = current.context, task.review if is_final else None
    if kept := await current.inherited(prompt.given, await context.terms(task, **scope)):
        return kept
    agent, schema = context.granted_agent(slug), await context.schema(task)
    reviewer = context.granted_agent(review.agent) if review else None
    if agent.may_act or (reviewer and reviewer.may_act):
        await current.take_key(place)
    current.start(task=prompt.text)
    await current.supervision.check_crashes()
    prompt = await files.with_images(context, prompt)
    with current.told_to_tools(), closing(current.supervision), ExitStack() as kept_replies:
        calls = _Calls(current, task, kept_replies)
        answer: Ask = partial(calls.make, agent, schema)
        if task.votes > 1:
            answer = partial(
                deliberation.voted, answer, task.votes, schema or agent.response_schema
            )
        if review and reviewer:
            question = await context.prompt(task.id, "review", review.task, **scope)
            judge = partial(calls.review, reviewer)
            answer = partial(deliberation.reviewed, answer, judge, question, review.max_rounds)
        return current.completed(await answer(prompt))


class _Calls:
    """A call's replies share its fate if it fails, and otherwise that of its node."""

    def __init__(self, current: Attempt, task: AgentTask, kept_replies: ExitStack) -> None:
        self._current = current
        self._task = task
        self._kept_replies = kept_replies
        self._numbers = count()
        self._keys = CallKeys()
        """They are shared, or a second draft's tool call would pass for a repeat of the first."""

    async def make(self, agent: Agent, schema: Schema | None, prompt: Prompt) -> Envelope:
        current, context = self._current, self._current.context
        replies = current.replies(agent, next(self._numbers))
        with ExitStack() as own:
            own.enter_context(replies or nullcontext())
            with context.streaks.counting(agent.slug, failed_before=current.failed_before):
                envelope = await context.runner.ask(
                    agent.slug,
                    prompt,
                    usage=current.node.usage,
                    requester=context.run.id,
                    schema=schema,
                    timeout=timeout_of(self._task.execution.timeout),
                    supervisor=current.supervision,
                    replies=replies,
                    call_keys=self._keys,
                )
            self._kept_replies.push(own.pop_all())
        return envelope

    async def review(self, reviewer: Agent, prompt: Prompt) -> Envelope:
        slots = self._current.context.review_slots(self._task.id)
        async with holding(slots, "slot") if reviewer.pack == 1 else nullcontext():
            return await self.make(reviewer, VERDICT, prompt)
