"""The agent-framework calls that the limit and the general-purpose peers make."""

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI, DefaultAioHttpClient

# A peer may hold up its event loop for longer than the default 5 seconds to connect.
shared = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=0, timeout=600)
client = OpenAIChatCompletionClient(model="scripted", async_client=shared)
analyst = Agent(client=client, instructions="You are the analyst.")
writer = Agent(client=client, instructions="You are the writer.")


async def review(item):
    return (await analyst.run(f"Review {item}")).text


async def sum_up(texts):
    return (await writer.run("Sum up:\n" + "\n".join(texts))).text
