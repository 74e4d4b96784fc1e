"""An app folder, loaded: its agents and workflows, its edits, and what its owners admit."""

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanfold import limits, logs
from fanfold.codes import Code
from fanfold.concurrency import cancel
from fanfold.data.queries.query import describe
from fanfold.errors import Invalid, Problem, suggest
from fanfold.folder_rows import as_files, as_texts
from fanfold.handles import Handle, take_handles
from fanfold.inputs import Omissions, omissions_of
from fanfold.orchestration.activities.dispatch import Activities, Advance
from fanfold.orchestration.records import Run
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.parsing import sends_files
from fanfold.policy.plan import Plan, Schema
from fanfold.policy.plan_shapes import UNSEEN
from fanfold.policy.validation import validate
from fanfold.service import backend
from fanfold.service.background.edits import Edits
from fanfold.service.chat.turns import Turns
from fanfold.service.earlier_runs import EarlierRuns
from fanfold.service.reruns import Reruns
from fanfold.service.results.diff import diff_from
from fanfold.service.runs import Runs
from fanfold.service.workflows import PYTHON, WorkflowMetadata, Workflows
from fanfold.specialists.authoring import Differ
from fanfold.specialists.definition import Specialist
from fanfold.specialists.folder.loading import load
from fanfold.specialists.models import prices
from fanfold.specialists.runner import Runner
from fanfold.values import admit, encode

if TYPE_CHECKING:
    from fanfold.orchestration.python_workflows.workflow import Source


class LoadedApp(Runs):
    """It knows what the folder defines and allows, and starts nothing."""

    def __init__(
        self,
        root: Path | str | None = None,
        *,
        env: Mapping[str, str] | None = None,
        specialists: Iterable[Specialist[Any]] = (),
        workflows: Iterable["Source"] | None = None,
        enable_workflow_mcp_tool_trigger: bool = False,
        store: backend.OpenStore = backend.open_store,
        engine: backend.OpenEngine = backend.open_engine,
    ) -> None:
        """Raises `Invalid` with all of the folder's problems. `env` stands in for `os.environ`.

        Each of `workflows` goes to `add_workflow`. Given those or `specialists`, the folder
        needs no agent.
        `store` and `engine` open those two; by default, the settings choose them.
        """
        defined, bare = list(specialists), workflows is not None
        self.specialists = {each.name: each for each in defined}
        self.catalog = load(root, env, bare=bare, specialists=defined)
        super().__init__(self.catalog.root, self.catalog.env, store=store, engine=engine)
        logs.capture()
        self.workflows = Workflows(self.catalog)
        self.workflows.discover(self)
        self.refused_edit: Invalid | None = None
        """Why the folder, as it is now, cannot be loaded."""
        self._load = partial(load, self.root, env, bare=bare, specialists=defined)
        self._edits: Edits | None = None
        self._crashed = False
        self._background: set[asyncio.Task[None]] = set()
        for workflow in workflows or ():
            self.add_workflow(workflow, enable_mcp_tool_trigger=enable_workflow_mcp_tool_trigger)

    def add_workflow(
        self,
        workflow: "Source",
        *,
        name: str | None = None,
        input_schema: Schema | None = None,
        enable_mcp_tool_trigger: bool = False,
        enable_mcp_respond: bool = False,
        enable_http_endpoints: bool = True,
        timeout: float = limits.FRAMEWORK_SECONDS,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        checkpoint_types: Iterable[Any] = (),
    ) -> None:
        """Register an agent-framework `Workflow`, or a function that builds one, before serving.

        Within `timeout` seconds of its start, or of an answer, it must end or ask. Its budgets
        default to those of `main`. `checkpoint_types` are further classes and functions that
        reading a checkpoint may call, with arguments from the store.
        """
        how = WorkflowMetadata(enable_mcp_tool_trigger, enable_http_endpoints, enable_mcp_respond)
        budget = {"max_tokens": max_tokens, "max_cost": max_cost}
        self.workflows.add(workflow, name, input_schema, how, timeout, budget, [*checkpoint_types])

    def follow_edits(self) -> None:
        """From now on, `take_up_edits` loads the folder again whenever it has changed."""
        self._edits = self._edits or Edits(self.root)

    def take_up_edits(self) -> None:
        """Calls in flight finish on the old code. A broken edit leaves the last good folder."""
        if not (self._edits and self._edits.found()):
            return
        working = self.workflows
        try:
            catalog = self._load()
            self.workflows = Workflows(catalog)
            self.workflows.discover(self)
            self.workflows.keep_programs_own(working)
        except Invalid as invalid:
            self.workflows, self.refused_edit = working, invalid
            logs.log.error("edit_refused", error=str(invalid))
            return
        self.catalog, self.env, self.refused_edit = catalog, catalog.env, None
        if runner := vars(self).get("runner"):
            self.runner = Runner(catalog, runner, lambda: self.store.leases)
            self._in_background(runner.retire())
        logs.log.info("edit_loaded", agents=len(catalog.agents))

    def advance(self, workflow: str) -> Advance | None:
        return self.workflows.advance(workflow)

    def differ(self, run: Run) -> Differ:
        return partial(diff_from, self, run)

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.catalog, leases=lambda: self.store.leases)

    @cached_property
    def activities(self) -> Activities:
        return Activities(self.store, self)

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.store)

    @cached_property
    def reruns(self) -> Reruns:
        return Reruns(self, staged=False)

    async def __aexit__(self, *exception: object) -> None:
        self._note_exit(exception[1])
        await self.close()

    def _note_exit(self, error: object) -> None:
        self._crashed = bool(error.code) if isinstance(error, SystemExit) else error is not None

    async def close(self) -> None:
        """Runs still in flight stay active, and go on when an app next waits for or serves them."""
        if turns := vars(self).pop("turns", None):
            await turns.finish()
        if reruns := vars(self).pop("reruns", None):
            await reruns.close(crashed=self._crashed)
        await self._close_parts("engine")
        await cancel(list(self._background))
        # The runner gives its shares of the models' limits back through the store.
        await self._close_parts("runner", "store")
        vars(self).pop("activities", None)

    def policy(self, agent: str | OwnerPolicy | None = None) -> OwnerPolicy:
        """The policy of `agent`, else of the only agent with workflows enabled, else of `main`.

        A program passes its policy itself, so that no request can reach it by a name.
        """
        if isinstance(agent, OwnerPolicy):
            return agent
        if agent == PYTHON.owner:
            return PYTHON
        owners = {slug: each.policy for slug, each in self.catalog.agents.items() if each.policy}
        if self.specialists and not (agent or owners):
            return self.catalog.program
        slug = agent or (next(iter(owners)) if len(owners) == 1 else "main")
        if slug not in owners:
            way_out = suggest(slug, owners) if owners else "set workflows.enabled: true on one"
            message = f"{slug!r} is not an agent with workflows enabled; {way_out}"
            raise Invalid(Problem("workflow_owner_unknown", "agent", message))
        return owners[slug]

    async def earlier_runs(
        self,
        plan: Mapping[str, Any] | str,
        agent: str | OwnerPolicy | None,
        session: str | None = None,
    ) -> EarlierRuns:
        """What the plan reads of earlier runs. A named workflow reads nothing of them."""
        earlier = EarlierRuns(self)
        if not isinstance(plan, str):
            await earlier.read(plan, self.policy(agent).owner, session)
        return earlier

    def checked(
        self,
        plan: Mapping[str, Any] | str,
        input: Any,
        agent: str | OwnerPolicy | None,
        earlier: EarlierRuns | None = None,
    ) -> tuple[Plan, OwnerPolicy]:
        """A plan, or a named workflow's, with the policy that admits it. Raises `Invalid`."""
        if isinstance(plan, str):
            named = self.workflows.find(plan)
            if input is not UNSEEN:
                named.check(input)
            if named.framework:
                return named.plan, self.workflows.policy(plan)
            agent, plan = named.owner, named.plan.written()
        policy = self.policy(agent)
        copied = earlier.tasks.values() if earlier else ()
        checked = validate(plan, policy, input, datetime.now(UTC), describe, copied)
        if policy.budget.max_cost:
            self._require_prices(checked)
        return checked, policy

    def admitted(
        self, plan: Mapping[str, Any] | str, input: Any
    ) -> tuple[bytes, Omissions, set[Handle]]:
        """An input as this plan's run stores it, with what it lacks and the files that it names."""
        if not self.sends_files(plan):
            input = as_texts(input)
            return admit(input, "input", limits.INPUT_BYTES), omissions_of(input), set()
        admit(input := as_files(input), "input", limits.INPUT_BYTES)
        value, files = take_handles(input)
        return encode(value), omissions_of(input), files

    def sends_files(self, plan: Mapping[str, Any] | str) -> bool:
        return sends_files(
            self.workflows.find(plan).plan.written() if isinstance(plan, str) else plan
        )

    def _require_prices(self, plan: Plan) -> None:
        if models := self.runner.unpriced(plan.specialists):
            raise Invalid(
                *(Problem(Code.PRICE_UNKNOWN, "max_cost", prices.unknown(m)) for m in models)
            )

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.remove)
        return task
