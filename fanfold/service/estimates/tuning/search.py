"""Which settings are tried, in which order. Within each kind the cheapest goes first.

Packs come first, because they make every later trial cheap. Each setting builds on the best so far,
and is held against today's, so that small losses cannot add up.
"""

from contextlib import suppress

from msgspec.structs import replace

from fanfold.errors import Failure
from fanfold.service.estimates.trials import OUTPUT_WEIGHT
from fanfold.service.estimates.tuning.contest import Contest
from fanfold.service.estimates.tuning.spending import OutOfBudget
from fanfold.specialists.catalog import Agent
from fanfold.specialists.runner import Runner

PACKS = (50, 25, 10, 5)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
USUAL_EFFORT = "medium"


async def search(contest: Contest, runner: Runner, specialist: Agent) -> None:
    with suppress(OutOfBudget):
        if not specialist.offered:
            await _try_packs(contest)
        await _try_models(contest, runner, specialist)
        await _try_efforts(contest)


async def _try_packs(contest: Contest) -> None:
    for pack in (each for each in PACKS if each > contest.best.pack):
        if await contest.judge(replace(contest.best, pack=pack)) == "keeps":
            return


async def _try_models(contest: Contest, runner: Runner, specialist: Agent) -> None:
    catalog = runner.catalog
    models = (*catalog.models, *(agent.model for agent in catalog.agents.values()))
    prices = {each.alias: _price(runner, each.alias) for each in models}
    cheaper = (name for name, price in prices.items() if price < prices[specialist.model.alias])
    for model in sorted(cheaper, key=prices.__getitem__):
        # A smaller model may keep the answers alone, and lose them in packs.
        for pack in dict.fromkeys((contest.best.pack, specialist.pack)):
            verdict = await contest.judge(replace(contest.best, model=model, pack=pack))
            if verdict == "keeps":
                return
            if verdict in ("no cheaper", "fails"):
                break


def _price(runner: Runner, model: str) -> float:
    """It is infinite if it is unknown, or if this machine cannot use the model."""
    with suppress(Failure):
        if rates := runner.model_named(model).prices.rates(0):
            return rates.input * OUTPUT_WEIGHT + rates.output
    return float("inf")


async def _try_efforts(contest: Contest) -> None:
    today, verdict = contest.best.reasoning_effort or USUAL_EFFORT, ""
    for effort in EFFORTS[: EFFORTS.index(today)] if today in EFFORTS else ():
        # Models that have the one name for their least effort lack the other.
        if effort == "minimal" and verdict != "fails":
            continue
        verdict = await contest.judge(replace(contest.best, reasoning_effort=effort))
        if verdict in ("keeps", "no cheaper"):
            return
