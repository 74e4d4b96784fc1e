"""A job is a run's plan, to be started again with no coordinator. It is checked anew each time.

A kept job belongs to no run, so `prune` leaves it. Its id is all that a caller needs to start it.
"""

import re
import secrets
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from fanfold.errors import Conflict, NotFound
from fanfold.orchestration.records import Run
from fanfold.policy.references import INPUT
from fanfold.policy.validation import earlier_references, written_roots
from fanfold.service.app import BaseApp, SameInput
from fanfold.service.status.run_status import title_of
from fanfold.service.status.titles import TRIAL
from fanfold.values import encode


class Job(Struct, frozen=True):
    """It is a stored format."""

    name: str
    owner: str
    plan: dict[str, Any] | str
    """A plan, or the name of a workflow."""

    @property
    def file_name(self) -> str:
        """A workflow is named by its file, in ASCII."""
        words = re.findall("[a-z0-9]+", self.name.lower())
        return f"{'-'.join(words)[:40].strip('-') or 'workflow'}.json"


_job = Decoder(Job).decode


async def job_of(app: BaseApp, run: Run) -> Job:
    """Raises Conflict unless the run's plan can take another input."""
    job = await _job_of(app, run)
    if not isinstance(job.plan, str):
        if earlier_references(job.plan):
            raise Conflict("this plan reads an earlier run, which a new file would not replace")
        if INPUT not in written_roots(job.plan):
            raise Conflict("this plan reads no input, so a new file would change nothing")
    return job


async def _job_of(app: BaseApp, run: Run) -> Job:
    if run.owner_kind == "program":
        raise Conflict("a Python program started this run; run that program again")
    if run.trial and not await app.store.documents.get(run.id, "whole_plan"):
        raise Conflict("this trial is from an earlier release, which did not keep its whole plan")
    name = title_of(run).removeprefix(TRIAL) if run.trial else title_of(run)
    return Job(name, run.agent, run.workflow or await app.plan_as_authored(run))


async def start(
    app: BaseApp, job: Job, input: Any, file: str, session: str, key: str | None
) -> str:
    return await app.start(
        job.plan, input, agent=job.owner, session=session, key=key, title=job.name, file=file
    )


async def start_whole(app: BaseApp, trial: Run) -> str:
    """Run what a trial tried, on all of its input. However often it is asked for, it is one run."""
    if not trial.trial:
        raise Conflict(f"{trial.id} is not a trial; resume it, or run it again with a new file")
    if trial.trial.setting:
        raise Conflict("tune made this trial, with other settings than the specialist has")
    job = await _job_of(app, trial)
    return await app.start(
        job.plan,
        SameInput(trial),
        agent=job.owner,
        session=trial.session,
        key=f"whole:{trial.id}",
        title=job.name,
        file=trial.file,
        fresh=trial.reuse == "fresh",
        economy=trial.allowance.economy or None,
        notify=trial.in_chat,
    )


def _holder(job_id: str) -> str:
    """What stands in for a run's id in the job's document."""
    return f"job-{job_id}"


async def keep(app: BaseApp, job: Job) -> str:
    job_id = secrets.token_hex(16)
    await app.store.documents.put(_holder(job_id), "job", encode(job))
    return job_id


async def find(app: BaseApp, job_id: str, owner: str | None) -> Job:
    """With an `owner`, only its jobs are in sight."""
    body = await app.store.documents.get(_holder(job_id), "job")
    if not body or owner not in (None, (job := _job(body)).owner):
        raise NotFound("no job has this id")
    return job


async def delete(app: BaseApp, job_id: str) -> None:
    await app.store.runs.delete(_holder(job_id))
