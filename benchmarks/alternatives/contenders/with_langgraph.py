# /// script
# dependencies = [
#   "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0", "openai[aiohttp]==3.77.0",
# ]
# ///
"""LangGraph at its leanest: a Send for each ticket, and nodes that call the `openai` SDK.

The node cache serves both a rerun and a crash, so there is no checkpointer to pay for. With tools,
each request is cached in place of the node, so that a changed order is noticed.
"""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

from job import (
    IN_FLIGHT,
    MAP,
    MODEL,
    REDUCE,
    TOOLS,
    UNLIMITED,
    Refund,
    Total,
    look_up,
    read,
    write,
)
from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Send
from openai import AsyncOpenAI, DefaultAioHttpClient

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
LOOK_UP = {"name": "look_up", "description": look_up.__doc__, "parameters": ORDER}
SCHEMAS = {kind.__name__: kind.model_json_schema() for kind in (Refund, Total)}
# The default key is a pickle, which differs between equal values that were built differently.
CACHED = CachePolicy(key_func=lambda *arguments, **more: json.dumps([arguments, more]))

cache = SqliteCache(path="cache.db")
client = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=UNLIMITED)
# Under `max_concurrency` the cache's writes would queue behind every node, and a crash lose them.
slots = asyncio.Semaphore(IN_FLIGHT)


class State(TypedDict):
    tickets: list
    refunds: Annotated[list, operator.add]
    total: int


async def ask(messages, name, **more):
    schema = {"name": name, "schema": SCHEMAS[name], "strict": True}
    async with slots:
        reply = await client.chat.completions.create(
            model=MODEL,
            messages=messages,
            response_format={"type": "json_schema", "json_schema": schema},
            **more,
        )
    return reply.choices[0].message.model_dump(exclude_none=True)


async def cached_ask(*arguments, **more):
    """A cached `task` would do this, but takes minutes to replay a few hundred calls."""
    key = ("ask",), CACHED.key_func(*arguments, **more)
    if found := cache.get([key]):
        return found[key]
    reply = await ask(*arguments, **more)
    cache.set({key: (reply, None)})
    return reply


async def with_tools(messages, name):
    while True:
        reply = await cached_ask(messages, name, tools=[{"type": "function", "function": LOOK_UP}])
        if "tool_calls" not in reply:
            return reply
        messages = [*messages, reply]
        for call in reply["tool_calls"]:
            result = look_up(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


async def review(ticket):
    messages = [{"role": "user", "content": MAP.format(**ticket)}]
    reply = await (with_tools if TOOLS else ask)(messages, "Refund")
    refund = Refund.model_validate_json(reply["content"])
    return {"refunds": [{"id": ticket["id"], "cents": refund.cents, "json": reply["content"]}]}


async def add_up(state):
    prompt = REDUCE + "\n".join(row["json"] for row in state["refunds"])
    reply = await ask([{"role": "user", "content": prompt}], "Total")
    return {"total": Total.model_validate_json(reply["content"]).cents}


async def main():
    graph = (
        StateGraph(State)
        .add_node(review, cache_policy=None if TOOLS else CACHED)
        .add_node(add_up, cache_policy=CACHED)
        .add_conditional_edges(START, lambda state: [Send("review", t) for t in state["tickets"]])
        .add_edge("review", "add_up")
        .compile(cache=cache)
    )
    async with client:
        state = await graph.ainvoke({"tickets": read("tickets.json")})
    write(state["refunds"], state["total"])


asyncio.run(main())
