"""Keeps the modules of earlier releases importable. This is the only place that knows their names.

Each package that once held one imports this.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_GROUPS = {
    ("so106_description", "so106_core"): "arrays chain clearance compiled documents dynamics "
    "errors interface scene",
    ("so106_ros", "so106_ros.wire"): "cdr chunks geometry joints markers status text",
    ("so106_ros", "so106_ros.runtime"): "backend health loops node parameters process",
}
MOVED = {
    f"{old}.{name}": f"{new}.{name}"
    for (old, new), names in _GROUPS.items()
    for name in names.split()
} | {"so106_bringup.teleop": "so106_teleop", "so106_bringup.table": "so106_bringup.nodes"}


class _Alias(Loader):
    def __init__(self, name: str) -> None:
        self._name = name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._name)

    def get_code(self, _: str) -> CodeType:
        """For `python -m`."""
        source = f"import runpy; runpy.run_module({self._name!r}, run_name='__main__')"
        return compile(source, __file__, "exec")


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, _Alias(new + name.removeprefix(old)), origin=__file__)
        return None


sys.meta_path.insert(0, _Finder())
