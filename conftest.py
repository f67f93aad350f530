"""Import the packages before pytest does.

Each lives in a folder of the same name, and pytest would register that outer folder instead.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

# As in the nodes: the matrices are small, and idle BLAS threads spin on the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

for manifest in Path(__file__).parent.glob("so106_*/package.xml"):
    import_module(manifest.parent.name)
if find_spec("lerobot"):
    import_module("lerobot_robot_so106")
