"""The errors that so106 raises on purpose."""

import os

LAUNCHED = "SO106_LAUNCHED"  # Set for the nodes that a launch file starts.


class So106Error(Exception):
    """A problem that the user can mend. The message is one line: the cause, then the cure."""


class Refusal(So106Error, ValueError):
    """A command or a setting was refused whole, and nothing of it acted."""


def argument(name: str, value: str = "") -> str:
    """Spell a start-up argument for an error's advice, as this process's user would type it."""
    if LAUNCHED in os.environ:
        return f"{name}:={value}"
    return f"--{name.replace('_', '-')} {'' if value == 'true' else value}".rstrip()
