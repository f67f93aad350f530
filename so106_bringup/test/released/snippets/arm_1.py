from so106_description.figures import load_figures
from so106_description.units import to_radians

q = to_radians([0, 20, 40, -20, 0, 0], "norm", load_figures())
