"""The SO-106's figures, and the MJCF, URDF, scenes and units that go with them."""

import so106_core.aliases  # noqa: F401
