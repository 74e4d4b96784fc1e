"""Hands an app's functions to the Durable Functions SDK."""

from functools import cached_property
from typing import Any

from azure.durable_functions import DFApp, DurableFunctionsClient
from azure.functions import SettingsApi
from azure.functions.decorators.function_app import Function as Indexed

from fanfold import limits
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.engines.durable.orchestrator import fanfold_run
from fanfold.service.app import App
from fanfold.service.functions.event_functions import event_functions
from fanfold.service.functions.host import TRIGGER, Function, Hub
from fanfold.service.functions.http_functions import http_functions
from fanfold.service.functions.mcp_functions import mcp_functions
from fanfold.service.functions.work_functions import activity_functions, upkeep_functions

RETRY_DELAY = "00:01:00"


class FunctionApp(DFApp, SettingsApi):
    """Takes the SDK's decorators and blueprints too, for functions of your own."""

    def __init__(self, app: App, hub: Hub) -> None:
        super().__init__()
        self._hub = hub
        self.fanfold = app
        self.add_workflow = app.add_workflow

    def get_functions(self) -> list[Indexed]:
        return self._indexed

    @cached_property
    def _indexed(self) -> list[Indexed]:
        """It waits until the worker asks, since `add_workflow` adds routes and tools."""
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
