"""The operator's webhook. It is told codes and ids, never a plan's, model's or provider's text."""

from collections.abc import Mapping
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure, Invalid, Problem
from fanfold.orchestration.records import Run
from fanfold.service.status.run_status import timestamp
from fanfold.specialists.models.providers import is_url

SETTING = "FANFOLD_WEBHOOK_URL"
SECONDS = 10


def url(env: Mapping[str, str]) -> str | None:
    if (setting := env.get(SETTING, "").strip()) and not is_url(setting):
        raise Invalid(Problem("setting_invalid", SETTING, "expected an http:// or https:// URL"))
    return setting or None


async def tell_of(env: Mapping[str, str], run: Run) -> None:
    if run.status not in ("Failed", "Suspended") or not (fault := run.fault):
        return
    event = {
        "event": f"run_{run.status.lower()}",
        "id": f"{run.id}:{run.stop_id}",
        "workflow_id": run.id,
        "agent": run.agent,
        "runtime_status": run.status,
        "error": {"code": fault.code, "node_id": fault.node_id},
        "created_time": timestamp(run.created),
        "text": f"Fanfold run {run.id} of {run.agent}: {run.status} ({fault.code})",
    }
    await post(env, event)


async def post(env: Mapping[str, str], event: dict[str, Any]) -> None:
    """One try. A Failure does not quote the URL, which often is the secret."""
    if not (address := url(env)):
        return
    import aiohttp

    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(SECONDS), trust_env=True) as http,
            http.post(address, json=event, allow_redirects=False) as response,
        ):
            if response.status < 300:
                return
            cause = f"it answered HTTP {response.status}"
    except (aiohttp.ClientError, OSError) as error:
        cause = type(error).__name__
    raise Failure(Code.WEBHOOK_FAILED, f"The webhook was not told: {cause}.")
