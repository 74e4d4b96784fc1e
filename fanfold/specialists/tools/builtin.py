"""Tools that Fanfold itself gives to agents."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, Field, create_model

from fanfold.specialists.catalog import ChatTool, Handler


def builtin(name: str, description: str, function: Callable[..., Any], **about: str) -> ChatTool:
    """A tool with the function's own typed parameters, each described in `about`."""
    fields: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        # The field gets another name, because a Pydantic field may not be called `json`.
        field = Field(default, alias=key, description=about.get(key))
        fields[f"{key}_"] = parameter.annotation, field
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def bind(arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(value for _, value in model.model_validate(arguments)), {}

    return ChatTool(name, description, model.model_json_schema(), Handler(function, bind))
