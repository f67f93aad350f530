from so106_description.figures import load_figures
from so106_sim.backend import PlantSettings, SimBackend

backend = SimBackend(load_figures(), plant=PlantSettings(stiffness=0.6))
backend.plant.push(force=(0, 0, -3))  # N, at the tool
for step in range(1, 1001):
    backend.step(step * 0.001)
print(backend.plant.tool_pose()[:3, 3])
