from pathlib import Path

from so106_description.figures import load_figures
from so106_description.mjcf import build_mjcf
from so106_description.urdf import build_urdf

figures = load_figures("gripper")
Path("so106.xml").write_text(build_mjcf(figures))
Path("so106.urdf").write_text(build_urdf(figures))
