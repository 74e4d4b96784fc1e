"""Where `distinct` or `pack` would save much. Either can change answers, so it is only advised."""

from collections.abc import Iterator, Sequence
from math import ceil

from fanfold.policy.plan import AgentTask
from fanfold.specialists.catalog import Agent
from fanfold.specialists.prompt import Prompt
from fanfold.values import encode
from fanfold.wording import counted

FEWEST_CALLS = 20
"""A saving of fewer calls is not worth a word."""
DUPLICATE_SHARE = 0.1
PACK = 25
PACK_GAIN = 2


def advice(task: AgentTask, agent: Agent, prompts: Sequence[Prompt]) -> Iterator[str]:
    count = len(prompts)
    repeats = count - len({(each.own, each.files) for each in prompts})
    if not task.distinct and repeats >= max(FEWEST_CALLS, count * DUPLICATE_SHARE):
        yield (
            f"{repeats:,} of its {count:,} items repeat another's task; "
            "`distinct: true` on the map would ask each task once"
        )
    if agent.pack > 1 or agent.offered or task.files or count < FEWEST_CALLS:
        return
    schema = task.response_schema or agent.response_schema
    shared = len(encode([agent.instructions, prompts[0].shared, schema]))
    own, packs = sum(len(each.own.encode()) + 20 for each in prompts), ceil(count / PACK)
    if (gain := (shared * count + own) / (shared * packs + own)) >= PACK_GAIN:
        yield (
            f"`pack: {PACK}` for {agent.slug} would send {counted(packs, 'request')} and "
            f"{gain:.0f} times fewer tokens; it can change answers, so try `fanfold tune` first"
        )
