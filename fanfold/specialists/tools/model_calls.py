"""A chat tool inside the framework's loop: run, logged, streamed and accounted for."""

import json
from asyncio import CancelledError
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from agent_framework import FunctionTool, MiddlewareFailure
from pydantic_core import to_json, to_jsonable_python

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError, StoreError
from fanfold.logs import excerpt, log, redact
from fanfold.policy.plan import Schema
from fanfold.policy.portable import portable
from fanfold.specialists.authoring import ToolError
from fanfold.specialists.catalog import ChatTool
from fanfold.specialists.tools.handlers import BadArguments, Threads, failure_of, invoke
from fanfold.specialists.turn import ToolFailure, Turn, current_turn
from fanfold.values import as_text, decode_leniently, well_formed
from fanfold.waits import Wait

_WRONG_PATH = {
    FileNotFoundError: "There is no such file or folder.",
    IsADirectoryError: "That is a folder, not a file.",
    NotADirectoryError: "That is a file, not a folder.",
}
"""The errors' own texts were not written for a model, and may show where the app's files are."""


class _Mistake(Failure):
    """The model's call was at fault, and not the tool."""

    def __init__(self, tool: str) -> None:
        super().__init__(Code.TOOL_FAILED, f"The model's calls of {tool!r} were mistaken.")


class FrameworkTool(FunctionTool):
    """Overrides `invoke`, so that only the handler judges the arguments, and can say why."""

    def __init__(self, tool: ChatTool, threads: Threads) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description,
            input_model=portable(tool.parameters),
            func=self.invoke,  # Without one, the framework hands the call back unanswered.
        )
        self._tool = tool
        self._threads = threads
        self._properties = tool.parameters.get("properties", {})
        self._nested = {name for name, schema in self._properties.items() if _is_nested(schema)}

    async def invoke(self, *, arguments: Any = None, tool_call_id: Any = None, **_: Any) -> Any:
        turn = current_turn.get()
        arguments = _well_formed(dict(arguments or {}))
        for name in self._nested & arguments.keys():
            if isinstance(text := arguments[name], str) and text.lstrip()[:1] in ("{", "["):
                with suppress(ValueError, RecursionError):
                    arguments[name] = decode_leniently(text)
        call = {"tool_call_id": tool_call_id, "tool_name": self.name}
        turn.emit({"type": "tool_start", **call, "arguments": arguments})
        result, failure = await self._run(turn, arguments)
        turn.emit({"type": "tool_end", **call, "result": result})
        outcome = {"turn_id": turn.rounds, "result": result, "success": failure is None}
        turn.tool_calls.append({"type": "tool_start", **call, "arguments": arguments, **outcome})
        self._remember(turn, arguments, failure)
        return result

    async def _run(self, turn: Turn, arguments: dict[str, Any]) -> tuple[str, Failure | None]:
        """What the model is told, and the failure if it was one."""
        started, entry = monotonic(), dict[str, Any](args=excerpt(as_text(arguments)))
        try:
            if self._tool.needs_approval:
                message = f"{self.name!r} has approval_mode always_require, and nobody to ask."
                raise Failure(Code.TOOL_NEEDS_APPROVAL, message)
            if not self._tool.read_only:
                turn.check_may_act(repr(self.name))
            # This is how the framework passes on arguments that it could not parse.
            if arguments.keys() == {"raw"} and "raw" not in self._properties:
                raise BadArguments("they must be one JSON object")
            async with turn.calling_tool():
                # The call's own entry tells when this wait has ended.
                with turn.call_keys.calling(self.name, as_text(arguments)), Wait("tool", inf):
                    value = await invoke(self._tool.handler, arguments, self._threads)
            result = _as_result(value)
            entry["result"] = excerpt(result)
            return result, None
        except CancelledError:
            entry["interrupted"] = True
            raise
        except StoreError as error:
            entry["error"] = str(error)
            raise MiddlewareFailure from error
        except ToolError as error:
            entry["error"] = str(error)
            told = f"Invalid arguments: {error}" if isinstance(error, BadArguments) else str(error)
            failure: Failure = _Mistake(self.name)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            entry.update(error=repr(error), exc_info=error)
            told = next(words for kind, words in _WRONG_PATH.items() if isinstance(error, kind))
            failure = _Mistake(self.name)
        except Failure as error:
            entry["error"] = str(error)
            told, failure = str(error), error
        except FanfoldError as error:
            entry["error"] = str(error)
            told, failure = str(error), failure_of(self.name, error, Code.TOOL_FAILED)
        except Exception as error:
            entry.update(error=repr(error), exc_info=error)
            told, failure = "The tool failed.", failure_of(self.name, error, Code.TOOL_FAILED)
        finally:
            write = log.warning if "error" in entry else log.info
            write("tool_call", tool=self.name, seconds=round(monotonic() - started, 3), **entry)
        return _as_result({"error": redact(told), "error_code": failure.code}), failure

    def _remember(self, turn: Turn, arguments: dict[str, Any], failure: Failure | None) -> None:
        """End the turn if going on would only pay for the same failure again."""
        call = self.name, as_text(arguments)
        if not failure:
            turn.failed_calls.pop(call, None)
            return
        mistake = isinstance(failure, _Mistake)
        turn.usage.tool_mistakes += mistake
        earlier = turn.failed_calls.get(call)
        rounds = {turn.rounds, *(earlier.rounds if earlier else ())}
        # A mistake does not excuse an earlier failure of the tool itself on the same call.
        if earlier and mistake and not earlier.mistake:
            failure, mistake = earlier.failure, False
        turn.failed_calls[call] = ToolFailure(failure, mistake, rounds)
        if not mistake:
            rounds = rounds | _rounds_of_failure(turn, self.name)
        if len(rounds) >= limits.TOOL_FAILURES or failure.severity == "suspend":
            raise MiddlewareFailure from failure


def _rounds_of_failure(turn: Turn, tool: str) -> set[int]:
    """The rounds in which the tool itself has failed since it last worked, on any arguments."""
    worked = (c["turn_id"] for c in turn.tool_calls if c["success"] and c["tool_name"] == tool)
    since = max(worked, default=0)
    failures = (each for (name, _), each in turn.failed_calls.items() if name == tool)
    return {n for each in failures if not each.mistake for n in each.rounds if n >= since}


def _as_result(value: Any) -> str:
    if isinstance(value, str):
        return well_formed(value)
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:
        return to_json(_well_formed(to_jsonable_python(value, fallback=str))).decode()


def _well_formed(data: Any) -> Any:
    return json.loads(well_formed(json.dumps(data, ensure_ascii=False)))


def _is_nested(schema: Schema | bool) -> bool:
    """Whether it wants an object or array, so that a string there can only be encoded JSON."""
    if not isinstance(schema, dict):
        return False
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return all(_is_nested(choice) or choice == {"type": "null"} for choice in choices)
    return "$ref" in schema or schema.get("type") in ("object", "array")
