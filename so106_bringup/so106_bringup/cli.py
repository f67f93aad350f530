"""Move the SO-106 arm, in MuJoCo or for real. Start with `so106 demo`."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from so106_bringup.nodes import keep_discovery_local
from so106_core.errors import So106Error

# Each command is a module with `add_arguments(parser)` and `run(args) -> int`. Its docstring is its
# help. Only the one that is asked for is imported.
COMMANDS = {
    name.replace("_", "-"): f"{package}.commands.{name}"
    for package, names in {
        "so106_bringup": ("demo", "up", "status", "stop", "resume", "jog", "set", "home", "park"),
        "so106_ik": ("fk", "ik", "workspace"),
        "so106_control.feetech": ("setup_servo", "calibrate", "check"),
        "so106_sim": ("emulate",),
        "so106_teleop": ("leader", "gamepad"),
        "so106_lab": ("record", "replay", "report", "dataset", "eval", "identify"),
    }.items()
    for name in names
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _summary(module: str) -> str:
    """Return the first line of a module's docstring, without importing it."""
    package, *rest = module.split(".")
    spec = find_spec(package)
    path = Path(spec.origin if spec and spec.origin else "").parent.joinpath(*rest)
    try:
        tree = ast.parse(path.with_suffix(".py").read_text(encoding="utf-8"))
    except OSError:
        return f"(needs the package {package})"
    return (ast.get_docstring(tree) or "").partition("\n")[0]


def _overview() -> str:
    rows = "".join(f"  {name:<12} {_summary(module)}\n" for name, module in COMMANDS.items())
    return (
        f"usage: so106 COMMAND [options]\n\n{__doc__}\n\ncommands:\n{rows}\n"
        "`so106 COMMAND --help` gives a command's options."
    )


def _run(name: str, arguments: Sequence[str]) -> int:
    module = import_module(COMMANDS[name])
    parser = _Parser(
        prog=f"so106 {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.add_arguments(parser)
    try:
        return int(module.run(parser.parse_args(arguments)))
    except ModuleNotFoundError as error:
        if error.name == "rclpy":
            import_module("so106_ros")  # It says what to install.
        raise


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status. A user's mistake gives one line."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if name not in COMMANDS:
        print(f"so106: no command {name!r}: choose from {', '.join(COMMANDS)}", file=sys.stderr)
        return 2
    # The matrices are small, and idle BLAS threads spin on the cores that the loops need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_discovery_local()
    try:
        return _run(name, arguments)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `so106 ... | head`. Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (So106Error, OSError) as error:
        print(f"so106 {name}: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
