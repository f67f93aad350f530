"""The errors that so106 raises on purpose."""


class So106Error(Exception):
    """A problem that the user can mend. The message is one line: the cause, then the cure."""


class Refusal(So106Error, ValueError):
    """A command or a setting was refused whole, and nothing of it acted."""
