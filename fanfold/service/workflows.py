"""Named workflows of both kinds: saved plans, and agent-framework workflows."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanfold.errors import Invalid, Problem, suggest
from fanfold.owners import PYTHON_WORKFLOW
from fanfold.policy.owner import OwnerPolicy, WorkflowLimits
from fanfold.policy.plan import FrameworkTask, Plan, Schema
from fanfold.policy.schemas import mismatches, schema_problem
from fanfold.specialists.catalog import Catalog
from fanfold.specialists.folder.importer import Importer
from fanfold.specialists.folder.plans import tool_names
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.tool_files import NAME, explain

if TYPE_CHECKING:
    from fanfold.orchestration.activities.dispatch import Advance
    from fanfold.orchestration.python_workflows.workflow import FrameworkWorkflow, Source

PYTHON = OwnerPolicy(PYTHON_WORKFLOW, agents={}, tools={}, budget=WorkflowLimits())
"""Owns the runs of framework workflows, which need no agent and are granted none."""


@dataclass(frozen=True, slots=True)
class WorkflowMetadata:
    """How a workflow can be reached."""

    mcp_tool_enabled: bool = False
    http_endpoints_enabled: bool = True
    mcp_respond_enabled: bool = False
    """Whether an MCP caller, which is a model, may answer the workflow's requests."""


@dataclass(frozen=True, slots=True)
class NamedWorkflow:
    name: str
    description: str
    owner: str
    plan: Plan
    input_schema: Schema | None
    metadata: WorkflowMetadata
    framework: "FrameworkWorkflow | None" = None
    budget: Mapping[str, float] = field(default_factory=dict)
    """The limits that `add_workflow` was given."""

    def check(self, input: Any) -> None:
        schema = self.input_schema
        if schema and (problems := mismatches(input, schema, "input_invalid", "input")):
            raise Invalid(*problems)
        if self.framework:
            from fanfold.orchestration.python_workflows.conversion import message_of

            message_of(input, self.framework.sample.input_types)


class Workflows(Mapping[str, NamedWorkflow]):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._named: dict[str, NamedWorkflow] = {}
        self._package: str | None = None
        self._from_folder: set[str] = set()
        for saved in catalog.saved_plans.values():
            metadata = WorkflowMetadata(saved.mcp, mcp_respond_enabled=saved.respond)
            self._add(
                NamedWorkflow(
                    saved.name,
                    saved.description,
                    saved.owner,
                    saved.plan,
                    saved.input_schema,
                    metadata,
                )
            )

    def __getitem__(self, name: str) -> NamedWorkflow:
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def find(self, name: str) -> NamedWorkflow:
        if name not in self:
            message = f"no workflow has this name; {suggest(name, self)}"
            raise Invalid(Problem("workflow_unknown", name[:100], message))
        return self[name]

    def advance(self, name: str) -> "Advance | None":
        """How to run the framework workflow of this name, if there is one."""
        if not (name in self and (framework := self[name].framework)):
            return None
        from fanfold.orchestration.python_workflows.activity import advance

        return partial(advance, framework)

    def policy(self, name: str | None) -> OwnerPolicy:
        """A framework workflow keeps to a program's budget, but for the limits that it sets."""
        own = self[name].budget if name and name in self else {}
        return replace(PYTHON, budget=self._catalog.program.budget.model_copy(update=own))

    def add(
        self,
        source: "Source",
        name: str | None,
        input_schema: Schema | None,
        metadata: WorkflowMetadata,
        timeout: float,
        budget: Mapping[str, float | None],
        checkpoint_types: Collection[Any],
    ) -> None:
        from fanfold.orchestration.python_workflows.workflow import FrameworkWorkflow

        framework = FrameworkWorkflow(
            source, timeout, self._catalog.root, self._package, checkpoint_types
        )
        if not NAME.fullmatch(name := name or framework.name or ""):
            message = "give it a name of up to 64 ASCII letters, digits, _ and -"
            raise Invalid(Problem("workflow_name_invalid", name[:100] or "workflow", message))
        if input_schema is not None and (reason := schema_problem(input_schema)):
            raise Invalid(Problem("workflow_schema_invalid", f"{name}: input_schema", reason))
        overrides = {key: limit for key, limit in budget.items() if limit is not None}
        own = WorkflowLimits.model_validate(overrides).model_dump(exclude_unset=True)
        plan = Plan(tasks=(FrameworkTask(id=name, type="graph", workflow=name),))
        description = framework.sample.description or ""
        self._add(
            NamedWorkflow(
                name, description, PYTHON.owner, plan, input_schema, metadata, framework, own
            )
        )

    def _add(self, workflow: NamedWorkflow) -> None:
        name = workflow.name
        if any(name.lower() == other.lower() for other in self):
            raise Invalid(Problem("workflow_duplicate", name, "is registered already; rename one"))
        if workflow.metadata.mcp_tool_enabled and name in tool_names(self._catalog.agents):
            raise Invalid(Problem("name_reserved", name, "is an MCP tool already; rename it"))
        self._named[name] = workflow

    def keep_programs_own(self, earlier: "Workflows") -> None:
        """Carry over the workflows that a program added, which no file will add again."""
        for name in earlier.keys() - earlier._from_folder:
            self._add(earlier[name])

    def discover(self, app: object) -> None:
        """Call `register(app)` in each of the folder's Python files that add a workflow."""
        if files := self._catalog.workflow_files:
            self._register(app, files)
        self._from_folder = set(self)

    def _register(self, app: object, files: Sequence[Path]) -> None:
        importer, report = Importer(files[0].parent), Report(self._catalog.root)
        self._package = importer.package
        for file in files:
            try:
                with redirect_stdout(sys.stderr):  # Standard output may be JSON, or MCP.
                    if not callable(register := getattr(importer.load(file), "register", None)):
                        raise TypeError("call add_workflow inside `def register(app):`")
                    register(app)
            except (Exception, SystemExit) as error:
                report.problems.append(
                    Problem("workflow_import_failed", *explain(report, file, error))
                )
        if report.problems:
            raise Invalid(*report.problems)
