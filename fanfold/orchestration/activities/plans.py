"""A stored run's plan, as its tasks are to run today."""

from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.expand import ExpandedPlan, expand
from fanfold.policy.plan import Plan
from fanfold.specialists.catalog import Catalog


async def read_plan(store: Store, run: Run, catalog: Catalog) -> ExpandedPlan:
    written = Plan.model_validate(await read_document(store.documents, run.id, "plan"))
    # An owner that has lost its policy is refused at each call, and not here.
    policy = catalog.policy_of(run.agent)
    return expand(written, policy.tools if policy else {})
