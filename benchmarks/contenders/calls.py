"""The calls that the limit and the general-purpose peers make, about as cheap as Fanfold's.

Fanfold spares the SDK its slow conversions of each request and reply, and so does `post`.
"""

from openai import AsyncOpenAI, DefaultAioHttpClient

# A peer may hold up its event loop for longer than the default 5 seconds to connect.
client = AsyncOpenAI(http_client=DefaultAioHttpClient(), max_retries=0, timeout=600)


async def ask(role, task):
    system = {"role": "system", "content": f"You are the {role}."}
    body = {"model": "scripted", "messages": [system, {"role": "user", "content": task}]}
    reply = await client.post("/chat/completions", body=body, cast_to=object)
    return reply["choices"][0]["message"]["content"]


async def review(item):
    return await ask("analyst", f"Review {item}")


async def sum_up(texts):
    return await ask("writer", "Sum up:\n" + "\n".join(texts))
