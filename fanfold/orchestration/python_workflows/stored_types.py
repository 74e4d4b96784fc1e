"""Which classes a checkpoint may name, and what it may do with each.

Whoever can write to the store chooses these names, so the app's own code decides what they reach.
"""

import ast
import datetime
import ipaddress
import pathlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property
from importlib import import_module
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, is_typeddict
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import agent_framework as framework
import pydantic
import pydantic_core

_VALUES = {
    *(object, bool, int, float, complex, str, bytes, bytearray, range, slice),
    *(tuple, list, set, frozenset, dict, Counter, OrderedDict, defaultdict, deque, SimpleNamespace),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(ZoneInfo, Decimal, Fraction, UUID, SafeUUID),
    *(Path, pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv6Address, ipaddress.IPv6Network),
    *(pydantic.AnyUrl, pydantic.AnyHttpUrl, pydantic.HttpUrl, pydantic.SecretStr),
    *(pydantic_core.Url, pydantic_core.TzInfo),
    *(framework.Content, framework.Message, framework.AgentSession, framework.WorkflowEvent),
    *(framework.AgentResponse, framework.AgentResponseUpdate, framework.Embedding),
    *(framework.ChatResponse, framework.ChatResponseUpdate),
}
"""Their constructors only make a value, whatever they are given."""


class _Mentions(NamedTuple):
    """What the source of the app's own modules refers to."""

    imports: set[str]
    names: set[str]
    """Those by which it may refer to a library's class."""


class StoredTypes:
    def __init__(
        self, root: Path, package: str | None, modules: Collection[str], trusted: Collection[Any]
    ) -> None:
        """The app's code is in `root`, in `package`, and in the packages of its `modules`."""
        self.package = package
        self._root = root
        self._packages = {package, "__main__"}
        self._packages |= {_top(name) for name in modules if not _is_framework(name)}
        self._trusted = trusted

    def find(self, module: str, name: str) -> Any:
        """Importing a module runs it, so a module is imported only if the app's code does so."""
        if module not in sys.modules:
            prefix = f"{self.package}." if _top(module) == self.package else ""
            for each in self._mentions.imports:
                if _top(each) == _top(module.removeprefix(prefix)):
                    with suppress(ImportError):
                        import_module(prefix + each)
        found: Any = sys.modules[module]
        for part in name.split("."):
            found = vars(found)[part]
        return found

    def may_call(self, found: Any) -> bool:
        """Whether it may be called with any arguments. Only then may it be held as a value."""
        if any(found is each for each in self._trusted):
            return True
        if not isinstance(found, type):
            return False
        if issubclass(found, Enum):
            return bool(found.__members__)  # Calling an enum without members defines a class.
        if found in _VALUES:
            return True
        if not (_is_data(found) and self.may_fill(found)):
            return False
        module = found.__module__
        return (
            self._is_own(module) or _is_framework(module) or found.__name__ in self._mentions.names
        )

    def may_fill(self, found: Any) -> bool:
        """Whether an instance may be given its stored attributes, without its constructor."""
        if not isinstance(found, type) or {"__call__", "__del__"} & {*dir(found)}:
            return False
        module = found.__module__
        if self._is_own(module) or (module == "builtins" and issubclass(found, Exception)):
            return True
        # A library's own way to restore an object may do anything with what it is given.
        restorer = getattr(getattr(found, "__setstate__", None), "__module__", "dataclasses")
        if not (_is_data(found) and _top(restorer) in ("dataclasses", "pydantic")):
            return False
        if _is_framework(module) or module.startswith("openai.types."):
            return True
        return _top(module) in map(_top, self._mentions.imports)

    def _is_own(self, module: str) -> bool:
        if (top := _top(module)) in self._packages:
            return True
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return file == self._root / f"{top}.py" or file.is_relative_to(self._root / top)

    @cached_property
    def _mentions(self) -> _Mentions:
        """It follows imports inside functions too, so every process comes to the same answer."""
        found, read = _Mentions(set(), set()), set()
        folders = getattr(sys.modules.get(self.package or ""), "__path__", [self._root])
        loaded = [module for name, module in list(sys.modules.items()) if self._is_own(name)]
        files = [(m.__package__, Path(getattr(m, "__file__", None) or "")) for m in loaded]
        for package, file in files:
            if file in read or file.suffix != ".py" or not file.is_file():
                continue
            read.add(file)
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Attribute):
                    found.names.add(node.attr)
                for whole in _imported(node, package):
                    found.imports.add(name := whole.removeprefix(f"{self.package}."))
                    found.names.add(name.rpartition(".")[2])
                    files += _files(name, folders)
        return found


def _imported(node: ast.AST, package: str | None) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        above = (package or "").rsplit(".", node.level - 1)[0] if node.level else ""
        base = ".".join(filter(None, [above, node.module]))
        return [f"{base}.{alias.name}".lstrip(".") for alias in node.names]
    return []


def _files(name: str, folders: Sequence[str | Path]) -> Iterator[tuple[str, Path]]:
    """The files in `folders` that importing `name` may run, each with its package."""
    parts = name.split(".")
    for folder, depth in product(folders, range(1, len(parts) + 1)):
        path = Path(folder, *parts[:depth])
        yield ".".join(parts[: depth - 1]), path.with_suffix(".py")
        yield ".".join(parts[:depth]), path / "__init__.py"


def _is_data(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_model = issubclass(kind, pydantic.BaseModel)
    return is_dataclass(kind) or is_typeddict(kind) or is_named_tuple or is_model


def _is_framework(module: str) -> bool:
    return module.startswith("agent_framework")


def _top(module: str) -> str:
    return module.partition(".")[0]
