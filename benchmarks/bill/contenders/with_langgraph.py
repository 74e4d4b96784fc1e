"""LangGraph at its leanest, on the flex tier, with the prompt first and marked for the cache.

It has no packing of its own.
"""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

from job import EXPLICIT, IN_FLIGHT, MODEL, SCHEMA, UNLIMITED, Intent, marked, prompt, read, write
from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Send
from openai import AsyncOpenAI, DefaultAioHttpClient

SYSTEM = marked(prompt())
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}}

client = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=UNLIMITED)
slots = asyncio.Semaphore(IN_FLIGHT)


class State(TypedDict):
    messages: list
    labels: Annotated[list, operator.add]


async def label(row):
    async with slots:
        reply = await client.chat.completions.create(
            model=MODEL,
            messages=[SYSTEM, {"role": "user", "content": row["text"]}],
            response_format=FORMAT,
            service_tier="flex",
            **EXPLICIT,
        )
    intent = Intent.model_validate_json(reply.choices[0].message.content)
    return {"labels": [{"id": row["id"], "label": intent.label}]}


async def main():
    graph = (
        StateGraph(State)
        .add_node(label, cache_policy=CachePolicy(key_func=json.dumps))
        .add_conditional_edges(START, lambda state: [Send("label", m) for m in state["messages"]])
        .compile(cache=SqliteCache(path="cache.db"))
    )
    first, *others = read()
    async with client:
        # The first goes alone, so that only one request pays to fill the provider's cache.
        states = [await graph.ainvoke({"messages": part}) for part in ([first], others)]
    write(row for state in states for row in state["labels"])


asyncio.run(main())
