"""The `kernel` decorator: numba compilation with a cache that cannot go stale."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast, overload

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

# Options for a kernel that allocates nothing: numba need not count references to its arrays.
LEAF = {"_nrt": False}

_digests: dict[str, str] = {}


class _FirstRunNotice(event.Listener):
    """Say once why the program waits. Loading from the cache raises no event."""

    said, waits = False, "only the first run waits"

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            print(f"so106: compiling numeric kernels; {self.waits}.", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())  # type: ignore[no-untyped-call,unused-ignore]


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _imported(value: object) -> str:
    """What a kernel would bake in of one of its module's globals."""
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        return _digests.get(value.py_func.__module__, "")
    if isinstance(value, ModuleType) and value.__name__.startswith("so106_"):
        return _file_digest(str(value.__file__))
    numbers = value if isinstance(value, tuple) else (value,)
    return repr(value) if all(isinstance(number, int | float) for number in numbers) else ""


def _digest(function: Callable[..., Any]) -> str:
    """Hash the function's file with the kernels, numbers and so106 modules that it imports."""
    module = function.__module__
    if module not in _digests:
        parts = [_file_digest(os.path.abspath(function.__code__.co_filename))]
        parts += map(_imported, function.__globals__.values())
        _digests[module] = hashlib.sha256("".join(parts).encode()).hexdigest()[:10]
    return _digests[module]


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Compile a function with `numba.njit` on its first call, and cache it on disk.

    numba checks only the function's own file, so a kernel would keep an old constant, or the old
    code of a kernel, from another file. The cache is therefore named after those too. For that to
    work, import kernels by name (`from module import name`).
    """

    def compile_lazily(function: F) -> F:
        function.__qualname__ += "_" + _digest(function)
        settings: dict[str, Any] = {"error_model": "numpy", **options}
        try:
            return cast(F, numba.njit(cache=True, **settings)(function))
        except RuntimeError:  # numba can write neither beside the source nor in the home folder.
            _FirstRunNotice.waits = "to keep them, set NUMBA_CACHE_DIR to a writable folder"
            return cast(F, numba.njit(**settings)(function))

    return compile_lazily if function is None else compile_lazily(function)
