start: [-0.9, 0.5, 0, 0.2, 0, 0]   # Optional: where the simulated arm starts.
obstacles:
  - name: wall
    box: [0.3, 0.02, 0.24]
    position: [0.36, 0, 0.12]
    rotation: [0, 0, 0.1]
  - {name: can, cylinder: [0.033, 0.115], position: [0.2, -0.35, 0.0575]}
  - {name: ball, sphere: 0.02, position: [0.3, -0.15, 0.02], mass: 0.05}
