# /// script
# dependencies = [
#   "langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0", "openai[aiohttp]==3.77.0",
# ]
# ///
"""LangGraph: a Send for each item, on the SQLite checkpointer with its default durability."""

import asyncio
import operator
import uuid
from typing import Annotated, TypedDict

from calls import review, sum_up
from job import IN_FLIGHT, measure
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send


class State(TypedDict):
    items: list
    texts: Annotated[list, operator.add]
    summary: str


async def each(item):
    return {"texts": [await review(item)]}


async def reduce(state):
    return {"summary": await sum_up(state["texts"])}


async def main():
    builder = StateGraph(State).add_node(each).add_node(reduce).add_edge("each", "reduce")
    builder.add_conditional_edges(START, lambda state: [Send("each", i) for i in state["items"]])
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = builder.compile(checkpointer=saver)

        async def run(items):
            config = {"max_concurrency": IN_FLIGHT, "configurable": {"thread_id": uuid.uuid4().hex}}
            return len((await graph.ainvoke({"items": items}, config))["texts"])

        await measure(run)


asyncio.run(main())
