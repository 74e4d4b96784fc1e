"""Pickles that mean the same in every process, and that run no code of their writer's choice.

agent-framework's restricted unpickler would not do. It lets a pickle call any of the framework's
classes and change a class's attributes, and its authors say that it is no security boundary.
"""

import pickle
import re
import typing
from collections import abc, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from io import BytesIO
from operator import or_
from types import NoneType, SimpleNamespace
from typing import Any, Literal, get_origin
from weakref import WeakSet
from zoneinfo import ZoneInfo

from fanfold.orchestration.python_workflows.stored_types import StoredTypes

_VERSION_1 = "fanfold.orchestration.framework.checkpoints.Saved"
"""Checkpoints of format version 1 name this class."""
_FORMS = {
    **{
        f"typing.{name}": getattr(typing, name)
        for name in (
            "Any",
            "Union",
            "Literal",
            "List",
            "Dict",
            "Set",
            "Tuple",
            "Sequence",
            "Mapping",
        )
    },
    "collections.abc.Sequence": abc.Sequence,
    "collections.abc.Mapping": abc.Mapping,
}
"""A request holds the type of its response, which may be made of these."""


class ForbiddenClass(pickle.UnpicklingError):
    """Its message names a class and never a value, so it may be shown outside the logs."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name[:200]!r}, which a checkpoint may not hold")


class Pickles:
    """The app's modules have another name in each process, and so each graph has another hash.

    A pickle holds a stable form of both, which loading turns into this process's.
    """

    def __init__(self, types: StoredTypes, signatures: Mapping[str, str]) -> None:
        self._types = types
        self._signatures = signatures

    def dumps(self, value: Any) -> bytes:
        signatures, package = self._signatures, self._types.package

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> tuple[str, bytes] | None:
                if type(value) is not str:
                    return None
                if value in signatures:
                    return "graph", signatures[value].encode()
                if package and value.startswith(package):
                    return "module", value.removeprefix(package).encode()
                return None

        Pickler(buffer := BytesIO(), protocol=5).dump(value)
        return buffer.getvalue()

    def loads(self, body: bytes) -> Any:
        hashes = {stable: own for own, stable in self._signatures.items()}
        return _Unpickler(body, self._types, hashes).load()


def checked_type(kind: Any) -> Any:
    """pydantic evaluates a string that stands in a type's place, so a stored one is refused."""
    if not (isinstance(kind, type) or get_origin(kind) or kind is None or kind is ...):
        raise ForbiddenClass("a type that is given as a value")
    return kind


def _subscript(origin: Any, arguments: Any) -> Any:
    if not (isinstance(origin, type) or any(origin is form for form in _FORMS.values())):
        raise ForbiddenClass("a type that is given as a value")
    if origin is not Literal:
        arguments = arguments if type(arguments) is tuple else (arguments,)
        arguments = tuple(map(checked_type, arguments))
    return origin[arguments]


def _attribute(owner: Any, name: str) -> Any:
    if owner is ZoneInfo and name == "_unpickle":
        return _Maker("ZoneInfo", lambda key, _: ZoneInfo(key))
    if isinstance(owner, type) and issubclass(owner, Enum):
        return owner[name]
    raise ForbiddenClass("a method")


_HELPERS: dict[str, Callable[..., Any] | None] = {
    "builtins.getattr": _attribute,
    "builtins.type": {None: NoneType}.__getitem__,
    "re._compile": re.compile,
    "types.GenericAlias": _subscript,
    "_operator.getitem": _subscript,
    "_operator.or_": None,
    "_functools.reduce": lambda _, kinds: reduce(or_, map(checked_type, kinds)),
}
"""Narrow forms of the functions with which Python pickles types, patterns and time zones."""


@dataclass(frozen=True, eq=False)
class _Maker:
    """Stands in for a class or a function that may make an object, but must not be one.

    As an attribute of a loaded object, the real one could take the place of a method and be called.
    """

    name: str
    call: Callable[..., Any] | None
    kind: type | None = None


_PythonUnpickler: Any = pickle._Unpickler


class _Unpickler(_PythonUnpickler):  # type: ignore[misc]
    """It extends the unpickler that is written in Python, whose single steps can be checked."""

    def __init__(self, body: bytes, types: StoredTypes, hashes: Mapping[str, str]) -> None:
        super().__init__(BytesIO(body))
        self._types = types
        self._hashes = hashes
        self._makers = WeakSet[_Maker]()

    def load(self) -> Any:
        value = super().load()
        self.memo.clear()
        for maker in self._makers:  # Only the loaded value can still refer to one.
            raise ForbiddenClass(maker.name)
        return value

    def persistent_load(self, key: tuple[str, bytes]) -> str:
        kind, name = key[0], key[1].decode()
        return self._hashes[name] if kind == "graph" else f"{self._types.package}{name}"

    def find_class(self, module: str, name: str) -> Any:
        whole = f"{module}.{name}".removeprefix(f"{self._types.package}.")
        if whole == _VERSION_1:
            return SimpleNamespace
        if whole in _FORMS:
            return _FORMS[whole]
        if whole in _HELPERS:
            maker = _Maker(whole, _HELPERS[whole])
        elif self._types.may_call(found := self._types.find(module, name)):
            return found
        elif self._types.may_fill(found):
            # An exception is pickled as a call of its class, but `__new__` alone sets its `args`.
            call = partial(found.__new__, found) if issubclass(found, Exception) else None
            maker = _Maker(whole, call, found)
        else:
            raise ForbiddenClass(whole)
        self._makers.add(maker)
        return maker

    def _call(self) -> None:
        if isinstance(maker := self.stack[-2], _Maker):
            if not maker.call:
                raise ForbiddenClass(maker.name)
            self.stack[-2] = maker.call
        self.load_reduce()

    def _new(self, load: Callable[[Any], None], depth: int) -> None:
        if isinstance(maker := self.stack[-depth], _Maker):
            self.stack[-depth] = maker.kind
        if not isinstance(self.stack[-depth], type):
            raise ForbiddenClass("an object without a class")
        load(self)

    def _fill(self) -> None:
        target = self.stack[-2]
        if callable(target) or get_origin(target) or isinstance(target, Enum | _Maker):
            raise ForbiddenClass("a change to a class")
        self.load_build()

    def _add(self, load: Callable[[Any], None], depth: int | None) -> None:
        """Pickle would call `append`, `add` or `__setitem__` on an object of any class."""
        target = self.stack[-depth] if depth else self.metastack[-1][-1]
        if not isinstance(target, list | deque | set | dict):
            raise ForbiddenClass(type(target).__name__)
        load(self)

    dispatch = _PythonUnpickler.dispatch | {
        pickle.REDUCE[0]: _call,
        pickle.BUILD[0]: _fill,
        pickle.NEWOBJ[0]: partial(_new, load=_PythonUnpickler.load_newobj, depth=2),
        pickle.NEWOBJ_EX[0]: partial(_new, load=_PythonUnpickler.load_newobj_ex, depth=3),
        pickle.APPEND[0]: partial(_add, load=_PythonUnpickler.load_append, depth=2),
        pickle.SETITEM[0]: partial(_add, load=_PythonUnpickler.load_setitem, depth=3),
        pickle.APPENDS[0]: partial(_add, load=_PythonUnpickler.load_appends, depth=None),
        pickle.SETITEMS[0]: partial(_add, load=_PythonUnpickler.load_setitems, depth=None),
        pickle.ADDITEMS[0]: partial(_add, load=_PythonUnpickler.load_additems, depth=None),
    }
