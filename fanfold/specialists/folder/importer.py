"""Importing an app's Python files into a package of their own.

Putting `tools/` on `sys.path` would let `tools/email.py` shadow the standard library for the whole
process, and hand one app another's `_common.py`. Instead each of the app's modules gets its own
`__import__`, which also serves an import inside a function, long after loading.
"""

import builtins
import logging
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from uuid import uuid4

from fanfold.specialists import authoring

_PREFIX = "app_tools_"

imported_from: set[Path] = set()
"""The folders of the apps' modules that have been imported, or have failed to be."""


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        imported_from.add(Path(self.path).parent)
        # The bytecode cache is skipped: it misses a same-size edit made within one second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        package = sys.modules[self.name.partition(".")[0]]
        vars(module)["__builtins__"] = vars(package)["__builtins__"]
        super().exec_module(module)
        for value in list(vars(module).values()):
            if type(value) is logging.Logger and not value.level:
                value.setLevel(logging.INFO)


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname.startswith(_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(fullname, spec.loader.path)
        return spec


_finder = _Finder()


class Importer:
    def __init__(self, tools: Path) -> None:
        self.package = _PREFIX + uuid4().hex[:8]
        self._path = [str(tools), str(tools.parent)]
        spec = ModuleSpec(self.package, None, is_package=True)
        spec.submodule_search_locations = self._path
        package = sys.modules[self.package] = module_from_spec(spec)
        vars(package)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        for folder in self._path:
            sys.path_importer_cache.pop(folder, None)
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        # The standard level, WARNING, would keep a tool's INFO lines out of its node's log.
        logging.getLogger(self.package).setLevel(logging.INFO)

    def load(self, file: Path) -> ModuleType:
        if "." in file.stem:
            raise ImportError("a module's name cannot hold a dot; rename the file")
        return import_module(f"{self.package}.{file.stem}")

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level == 0 and top == "azure_functions_agents":
            return authoring
        if level == 0 and self._owns(name, fromlist or (), (globals or {}).get("__name__")):
            module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
            return module if fromlist else sys.modules[f"{self.package}.{top}"]
        return builtins.__import__(name, globals, locals, fromlist, level)

    def _owns(self, name: str, fromlist: Sequence[str], importer: str | None) -> bool:
        top, *rest = name.split(".")
        if top in sys.stdlib_module_names or top == "fanfold":
            return False
        if not (spec := PathFinder.find_spec(top, self._path)):
            return False
        # A folder with no code, such as agents/, must not hide a library of its name.
        if not spec.origin:
            folders = [str(Path(folder, top)) for folder in self._path]
            return any(PathFinder.find_spec(child, folders) for child in rest[:1] or fromlist)
        if importer == f"{self.package}.{top}" and spec.submodule_search_locations is None:
            return False  # `import github` in tools/github.py means the library.
        # A module that function_app.py has imported already must not exist twice.
        return getattr(sys.modules.get(top), "__file__", None) != spec.origin
