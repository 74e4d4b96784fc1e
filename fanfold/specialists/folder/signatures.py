"""From a function's signature to the JSON Schema that callers see, and a handler that binds it."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic_core import to_json

from fanfold.policy.plan import Schema
from fanfold.specialists.authoring import ChatMark
from fanfold.specialists.catalog import Handler

Function = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_P = inspect.Parameter
_VARIADIC = (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)


class WrongSignature(Exception):
    """A plan cannot call the function."""


def for_chat(function: Function, mark: ChatMark) -> tuple[Schema, Handler]:
    if isinstance(mark.schema, dict):
        return mark.schema, Handler(function, lambda arguments: ((), arguments))
    parameters = list(inspect.signature(function).parameters.values())
    if (spread := mark.schema) and mark.by_keyword:
        return _schema(spread), Handler(function, lambda sent: ((), dict(_parse(spread, sent))))
    model = mark.schema
    if not model and len(parameters) == 1:
        model = _model(_hint(function, parameters[0]))
    if not model:
        return _by_name(function, parameters)
    return _schema(model), _by_model(function, _only_parameter(function), model)


def for_workflow(function: Function, mark: ChatMark | None) -> tuple[Schema | None, Handler]:
    parameter = _only_parameter(function)
    try:
        hint = _hint(function, parameter)
    except NameError:
        # The type is imported only for type checkers, so no model can be built from it.
        hint = dict
    declared = mark.schema if mark and not mark.by_keyword else None
    if model := _model(declared) or _model(hint):
        return _schema(model), _by_model(function, parameter, model)
    kind = get_origin(_bare(hint)) or _bare(hint)
    if kind in (str, int, float, bool, list, tuple, set, bytes):
        raise WrongSignature(f"its parameter is a {kind.__name__}; take one dict or Pydantic model")
    return None, Handler(function, lambda arguments: _call(parameter, arguments))


def _only_parameter(function: Function) -> inspect.Parameter:
    parameters = list(inspect.signature(function).parameters.values())
    required = [each for each in parameters[1:] if each.default is _P.empty]
    if (
        not parameters
        or parameters[0].kind is _P.VAR_KEYWORD
        or any(each.kind not in _VARIADIC for each in required)
    ):
        raise WrongSignature("it must take one argument: a dict or a Pydantic model")
    return parameters[0]


def _hint(function: Function, parameter: inspect.Parameter) -> Any:
    """Each hint is resolved alone, so that one imported only for type checkers spoils no other."""
    if parameter.annotation is _P.empty:
        return None
    inner = inspect.unwrap(function)
    inner = getattr(inner, "func", inner)  # A functools.partial.
    names = getattr(inner if inspect.isroutine(inner) else inner.__call__, "__globals__", {})
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    return get_type_hints(holder, names, include_extras=True)["it"]


def _bare(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def _model(hint: Any) -> type[BaseModel] | None:
    kind = _bare(hint)
    return kind if isinstance(kind, type(BaseModel)) else None


def _schema(model: type[BaseModel]) -> Schema:
    return schema_of(model.model_json_schema())


def schema_of(schema: Schema) -> Schema:
    """Pydantic's JSON Schema, as a provider wants it."""
    # A model that holds itself is only a reference, and providers want an object.
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    schema.pop("title", None)
    return schema


def _parse(model: type[BaseModel], arguments: Any) -> BaseModel:
    # A strict model takes a date's text, or a list for a tuple, only if it is given JSON.
    return model.model_validate_json(to_json(arguments))


def _call(parameter: inspect.Parameter, value: Any) -> Arguments:
    return ((), {parameter.name: value}) if parameter.kind is _P.KEYWORD_ONLY else ((value,), {})


def _by_model(function: Function, parameter: inspect.Parameter, model: type[BaseModel]) -> Handler:
    fields = _schema(model).get("properties", {})

    def bind(arguments: dict[str, Any]) -> Arguments:
        # The Azure runtime nests the fields under the parameter's name, and prompts may say so.
        nested = list(arguments) == [parameter.name] and parameter.name not in fields
        inner = arguments[parameter.name] if nested else arguments
        return _call(parameter, _parse(model, inner if isinstance(inner, Mapping) else arguments))

    return Handler(function, bind)


def _by_name(function: Function, parameters: list[inspect.Parameter]) -> tuple[Schema, Handler]:
    # Fields go by alias, since a parameter may be called `json`, `schema` or `_id`.
    named = {f"p{i}": each for i, each in enumerate(parameters) if each.kind not in _VARIADIC}
    fields: dict[str, Any] = {}
    for key, parameter in named.items():
        hint = _hint(function, parameter) or _unannotated(parameter)
        notes = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
        if notes:
            hint = Annotated[hint, Field(description=notes[0])]
        default = ... if parameter.default is _P.empty else parameter.default
        fields[key] = (Annotated[hint, Field(alias=parameter.name)], default)
    open_ended = any(each.kind is _P.VAR_KEYWORD for each in parameters)
    config = ConfigDict(extra="allow" if open_ended else "forbid")
    model = create_model("arguments", __config__=config, **fields)

    def bind(arguments: dict[str, Any]) -> Arguments:
        parsed = _parse(model, arguments)
        positional, keywords = [], dict(parsed.model_extra or {})
        for key, parameter in named.items():
            if parameter.kind is _P.POSITIONAL_ONLY:
                positional.append(getattr(parsed, key))
            else:
                keywords[parameter.name] = getattr(parsed, key)
        return tuple(positional), keywords

    return _schema(model), Handler(function, bind)


def _unannotated(parameter: inspect.Parameter) -> Any:
    if parameter.default is None:
        return str | None
    return type(parameter.default) if isinstance(parameter.default, int | float) else str
