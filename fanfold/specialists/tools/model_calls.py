"""A chat tool inside the framework's loop: run, logged, streamed and accounted for."""

from asyncio import CancelledError
from contextlib import suppress
from time import monotonic
from typing import Any

from agent_framework import FunctionTool, MiddlewareFailure
from pydantic_core import to_json

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError, StoreError
from fanfold.logs import log
from fanfold.policy.plan import Schema
from fanfold.specialists.catalog import ChatTool
from fanfold.specialists.tools.handlers import BadArguments, Threads, failure_of, invoke
from fanfold.specialists.turn import Turn, current_turn
from fanfold.values import decode


class FrameworkTool(FunctionTool):
    """Overrides `invoke`, so that only the handler judges the arguments, and can say why."""

    def __init__(self, tool: ChatTool, threads: Threads) -> None:
        super().__init__(
            name=tool.name,
            description=tool.description,
            input_model=tool.parameters,
            func=self.invoke,  # Without one, the framework hands the call back unanswered.
        )
        self._tool = tool
        self._threads = threads
        self._properties = tool.parameters.get("properties", {})
        self._nested = {name for name, schema in self._properties.items() if _is_nested(schema)}

    async def invoke(self, *, arguments: Any = None, tool_call_id: Any = None, **_: Any) -> Any:
        turn = current_turn.get()
        arguments = dict(arguments or {})
        for name in self._nested & arguments.keys():
            if isinstance(text := arguments[name], str) and text.lstrip()[:1] in ("{", "["):
                with suppress(ValueError, RecursionError):
                    arguments[name] = decode(text)
        call = {"tool_call_id": tool_call_id, "tool_name": self.name}
        turn.emit({"type": "tool_start", **call, "arguments": arguments})
        result, failure = await self._run(arguments)
        turn.emit({"type": "tool_end", **call, "result": result})
        outcome = {"turn_id": turn.rounds, "result": result, "success": failure is None}
        turn.tool_calls.append({"type": "tool_start", **call, "arguments": arguments, **outcome})
        self._remember(turn, failure)
        return result

    async def _run(self, arguments: dict[str, Any]) -> tuple[str, Failure | None]:
        """What the model is told, and the failure if it was one."""
        started, entry = monotonic(), dict[str, Any]()
        try:
            if self._tool.needs_approval:
                message = f"{self.name!r} has approval_mode always_require, and nobody to ask."
                raise Failure(Code.TOOL_NEEDS_APPROVAL, message)
            # This is how the framework passes on arguments that it could not parse.
            if arguments.keys() == {"raw"} and "raw" not in self._properties:
                raise BadArguments("they must be one JSON object")
            value = await invoke(self._tool.handler, arguments, self._threads)
            text = value if isinstance(value, str) else to_json(value, fallback=str).decode()
            return text.encode(errors="replace").decode(), None
        except CancelledError:
            entry["interrupted"] = True
            raise
        except StoreError as error:
            entry["error"] = str(error)
            raise MiddlewareFailure from error
        except BadArguments as error:
            entry["error"] = str(error)
            message = f"The model called {self.name!r} with invalid arguments."
            told, failure = f"Invalid arguments: {error}", Failure(Code.TOOL_FAILED, message)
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
        return to_json({"error": told, "error_code": failure.code}).decode(), failure

    def _remember(self, turn: Turn, failure: Failure | None) -> None:
        rounds, _ = turn.failed_tools.get(self.name, (set(), None))
        if failure:
            rounds.add(turn.rounds)
            turn.failed_tools[self.name] = rounds, failure
            if len(rounds) >= limits.TOOL_FAILURES or failure.severity == "suspend":
                raise MiddlewareFailure from failure
        # A call made beside the failed one is not a second try at it.
        elif turn.rounds not in rounds:
            turn.failed_tools.pop(self.name, None)


def _is_nested(schema: Schema | bool) -> bool:
    """Whether it wants an object or array, so that a string there can only be encoded JSON."""
    if not isinstance(schema, dict):
        return False
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return all(_is_nested(choice) or choice == {"type": "null"} for choice in choices)
    return "$ref" in schema or schema.get("type") in ("object", "array")
