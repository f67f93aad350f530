"""Starting the SO-106 stack: the node table, launch files and the `so106` command."""

import so106_core.aliases  # noqa: F401
