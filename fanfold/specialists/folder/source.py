"""A file of the app, which knows the line of each of its keys."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args

from frontmatter.default_handlers import YAMLHandler
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fanfold import limits
from fanfold.data.json_text import parse_json, without_comments
from fanfold.data.syntax import Location, Malformed
from fanfold.data.text import read_text
from fanfold.data.yaml_text import parse_yaml
from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy.schemas import place
from fanfold.specialists.folder.report import Report

M = TypeVar("M", bound=BaseModel)


class Source:
    """A YAML or JSON file, or a Markdown file with YAML frontmatter."""

    def __init__(
        self,
        report: Report,
        path: Path,
        limit: int = limits.APP_FILE_BYTES,
        parsed: tuple[dict[str, Any], str] | None = None,
    ) -> None:
        """With the keys and the body `given` by a program, the path only names them."""
        self.report = report
        self.path = path
        self.name = report.name(path)
        self.data: dict[str, Any] = {}
        self.body = ""
        self.body_line = 1
        self.has_frontmatter = False
        self.damaged = False
        """Something in it was refused, so whatever is built from it is incomplete."""
        self._head = ""
        self._is_file = not parsed
        if parsed:
            self.data, self.body = parsed
            return
        try:
            self._parse(text := read_text(path, self.name, limit))
        except Invalid as error:
            self.refuse(*error.problems)
        except Malformed as error:
            self.refuse(error.problem(self.name, text))

    def _parse(self, text: str) -> None:
        suffix = self.path.suffix.lower()
        self._head = without_comments(text) if suffix == ".json" else text
        if suffix == ".md":
            self._split(text)
        data = parse_json(self._head) if suffix == ".json" else parse_yaml(self._head)
        if not isinstance(data, dict | None):
            raise Malformed(1, "expected keys and their values, such as `description: ...`")
        self.data = data or {}

    def _split(self, text: str) -> None:
        # `frontmatter.loads` would lose the line numbers, so the file is split here.
        fences = YAMLHandler.FM_BOUNDARY.finditer(text)
        opening, closing = next(fences, None), next(fences, None)
        if not opening or text[: opening.start()].strip():
            raise Malformed(1, "start the file with a `---` line, name and description, and `---`")
        self.has_frontmatter = True
        if not closing:
            raise Malformed(1, "the frontmatter never ends; close it with a `---` line")
        self._head = (
            "\n" * text.count("\n", 0, opening.end()) + text[opening.end() : closing.start()]
        )
        self.body = text[closing.end() :].strip()
        self.body_line = text.count("\n", 0, len(text.rstrip()) - len(self.body)) + 1

    @cached_property
    def _lines(self) -> dict[Location, int]:
        lines: dict[Location, int] = {}
        with suppress(Malformed):  # Nearly all JSON is YAML too.
            parse_yaml(self._head.replace("\t", " "), lines)
        return lines

    def problem(self, code: str, at: Location, message: str) -> Problem:
        nearest = (self._lines.get(at[:length]) for length in range(len(at), -1, -1))
        line = next(filter(None, nearest), 1)
        key = place("", at).removeprefix(".")
        return Problem(code, self.name + f":{line}" * self._is_file + (key and f": {key}"), message)

    def refuse(self, *problems: Problem) -> None:
        self.damaged = True
        self.report.problems.extend(problems)

    def error(self, code: str, at: Location, message: str) -> None:
        self.refuse(self.problem(code, at, message))

    def notice(self, code: str, at: Location, message: str) -> None:
        self.report.notices.append(self.problem(code, at, message))

    def check(self, model: type[M], at: Location = ()) -> M | None:
        """Validate the value at `at`. What is sound is kept, so later checks still see it."""
        value: Any = self.data
        if self.damaged and not value:
            return None
        for part in at:
            value = {} if value.get(part) is None else value[part]
        try:
            return model.model_validate(value)
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False)
        for code, location, message in _explain(model, errors):
            self.error(code, (*at, *location), message)
        for error in errors:
            unknown = error["type"] == "extra_forbidden"
            value = _without(value, error["loc"] if unknown else error["loc"][:1])
        with suppress(ValidationError):
            return model.model_validate(value)
        return None


def _without(value: Any, at: Location) -> Any:
    if isinstance(value, list):
        return [_without(each, at[1:]) if (i,) == at[:1] else each for i, each in enumerate(value)]
    if not isinstance(value, dict) or not at or at[0] not in value:
        return value
    if len(at) == 1:
        return {key: each for key, each in value.items() if key != at[0]}
    return value | {at[0]: _without(value[at[0]], at[1:])}


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _keys(model: type[BaseModel], at: Location) -> list[str]:
    for part in at:
        if known := model.model_fields.get(str(part)):
            model = next(_models(known.annotation), model)
    return list(model.model_fields)


_EXPECTED = {
    "dict_type": "expected keys and their values",
    "tuple_type": "expected a list, such as [a, b]",
    "string_type": "expected text; put it in quotes",
    "bool_type": "expected true or false, without quotes",
    "bool_parsing": "expected true or false",
    "string_too_short": "cannot be empty",
}


def _explain(
    model: type[BaseModel], errors: list[ErrorDetails]
) -> Iterator[tuple[str, Location, str]]:
    for error in errors:
        kind, at, parsed = error["type"], error["loc"], error["input"]
        if kind == "extra_forbidden":
            way_out = suggest(str(at[-1]).lower(), _keys(model, at[:-1]))
            yield "key_unknown", at, f"unknown key; {way_out}"
        elif kind == "model_type":
            keys = ", ".join(sorted(_keys(model, at)))
            yield "value_invalid", at, f"expected keys and their values; available: {keys}"
        elif kind == "missing":
            yield "key_missing", at, "this key is required"
        elif kind == "literal_error":
            yield "value_invalid", at, f"{str(parsed)[:40]!r} is not {error['ctx']['expected']}"
        else:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
            yield "value_invalid", at, _EXPECTED.get(kind, message)
