"""The trials of one tuning, which share a budget."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Conflict, FanfoldError
from fanfold.orchestration import lifecycle
from fanfold.orchestration.records import Run, Setting
from fanfold.policy.owner import OwnerPolicy
from fanfold.service.app import BaseApp
from fanfold.usage import Usage


class OutOfBudget(FanfoldError):
    def __init__(self) -> None:
        super().__init__("the budget is too small to try today's settings; raise max_cost")


class Spending:
    def __init__(self, app: BaseApp, policy: OwnerPolicy, most: float | None) -> None:
        self.app = app
        self.policy = policy
        self.most = most
        self.usage = Usage(cost=0.0)

    def limit(self, more: float) -> None:
        """Spend no more than this from now on. A model that is free sets no limit."""
        if more:
            self.most = min((self.usage.cost or 0) + more, self.most or limits.COST)

    async def trial(
        self, plan: dict[str, Any], input: Any, items: int, title: str, setting: Setting | None
    ) -> Run:
        """It has ended for good, whatever became of it. Raises OutOfBudget."""
        app, budget = self.app, self.policy.budget
        tokens = budget.max_tokens - self.usage.total_tokens
        cost = self.most and self.most - (self.usage.cost or 0)
        if tokens <= 0 or (cost is not None and cost <= 0):
            raise OutOfBudget
        left = {"max_tokens": tokens, "max_cost": cost, "max_nodes": limits.NODES}
        policy = replace(self.policy, budget=budget.model_copy(update=left))
        id = await app.start(plan, input, agent=policy, sample=items, title=title, setting=setting)
        try:
            run = await app.settle(id)
        except asyncio.CancelledError:
            with suppress(Conflict):  # It has just ended.
                await app.terminate(id, "the tuning was stopped")
            raise
        self.usage.add(await lifecycle.spent(app.store, run))
        if run.status == "Suspended":
            await app.terminate(id, "the tuning went on without it")
        if run.fault and run.fault.code in (Code.OUT_OF_TOKENS, Code.OUT_OF_MONEY):
            raise OutOfBudget
        return run


def why_stopped(run: Run) -> str:
    cause = f"{run.fault.code}: {run.fault.message}" if run.fault else run.status
    return f"the trial {run.id} stopped with {cause}"
