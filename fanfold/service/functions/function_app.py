"""Hands an app's functions to the Durable Functions SDK."""

import math
import re
from functools import cached_property
from typing import Any

from azure.durable_functions import DFApp, DurableFunctionsClient
from azure.functions import SettingsApi
from azure.functions.decorators.function_app import Function as Indexed

from fanfold import limits
from fanfold.data.json_text import parse_json, without_comments
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.service.app import BaseApp
from fanfold.service.functions.event_functions import event_functions
from fanfold.service.functions.host import TRIGGER, Function, Hub
from fanfold.service.functions.http_functions import http_functions
from fanfold.service.functions.mcp_functions import mcp_functions
from fanfold.service.functions.work_functions import activity_functions, upkeep_functions

RETRY_DELAY = "00:01:00"
DEFAULT_TIMEOUT = "00:30:00"
"""The host's `functionTimeout` on every plan that has Python 3.13."""
TIMEOUT_SETTING = "AzureFunctionsJobHost__functionTimeout"


class FunctionApp(DFApp, SettingsApi):
    """Takes the SDK's decorators and blueprints too, for functions of your own."""

    def __init__(self, app: BaseApp, hub: Hub) -> None:
        _check_timeouts(app)
        super().__init__()
        self._hub = hub
        self.fanfold = app
        self.add_workflow = app.add_workflow

    def get_functions(self) -> list[Indexed]:
        return self._indexed

    @cached_property
    def _indexed(self) -> list[Indexed]:
        """The list is made when the worker asks, since `add_workflow` adds routes and tools."""
        self.orchestration_trigger(TRIGGER)(fanfold_run)
        for functions in (
            activity_functions,
            upkeep_functions,
            event_functions,
            http_functions,
            mcp_functions,
        ):
            for function in functions(self.fanfold):
                self._register(function)
        return super().get_functions()

    def _register(self, function: Function) -> None:
        async def plain(trigger: Any) -> Any:
            return await function.handle(trigger)

        async def durable(trigger: Any, client: DurableFunctionsClient) -> Any:
            self._hub.attach(client)
            return await function.handle(trigger)

        # The worker checks annotations against each binding's type, and refuses `Any`.
        plain.__annotations__, durable.__annotations__ = {}, {}
        handler = self.durable_client_input("client")(durable) if function.durable else plain
        try:
            triggered = getattr(self, function.decorator)(**function.args)(handler)
        except (TypeError, ValueError, KeyError) as error:
            place = f"{function.name}: trigger.args"
            raise Invalid(Problem("trigger_invalid", place, str(error))) from None
        if function.retried:
            self.retry("fixed_delay", str(limits.TRIGGER_TRIES - 1), RETRY_DELAY)(triggered)
        self.function_name(function.name)(triggered)


def _check_timeouts(app: BaseApp) -> None:
    """At `functionTimeout` the host restarts the worker, which ends every call in flight."""
    place, span = _function_timeout(app)
    problems = [
        Problem(
            "timeout_too_long",
            f"{agent.file.name}: timeout",
            f"{agent.timeout:g} s is not below the {span} of {place}, at which the host restarts "
            "the whole worker; lower this, or raise that",
        )
        for agent in app.catalog.agents.values()
        if agent.timeout >= _seconds(span)
    ]
    if problems:
        raise Invalid(*problems)


def _function_timeout(app: BaseApp) -> tuple[str, str]:
    """Where it is set, and its value. An app setting overrides the file, and case is ignored."""
    file = app.root / "host.json"
    host = parse_json(without_comments(file.read_text("utf-8-sig"))) if file.is_file() else None
    for place, settings, key in (
        (TIMEOUT_SETTING, app.env, TIMEOUT_SETTING),
        ("functionTimeout in host.json", host or {}, "functionTimeout"),
    ):
        for name, value in settings.items():
            if name.lower() == key.lower() and value:
                return place, str(value)
    return "host.json's default functionTimeout", DEFAULT_TIMEOUT


def _seconds(span: str) -> float:
    """Read `[d.]hh:mm:ss`. -1 means no limit, and any other form is for the host to judge."""
    if not (found := re.fullmatch(r"(?:(\d+)\.)?([01]?\d|2[0-3]):(\d\d):(\d\d)", span)):
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
