# The world of the task stack: a cube to put on a block. Both are loose.
version: 1
start: [0.0, -0.3, 0.2, 0.9, 0.0, 0.0]
cameras: [wrist, front]
obstacles:
  - name: cube
    box: [0.03, 0.03, 0.03]
    position: [0.34, -0.12, 0.015]
    mass: 0.03
  - name: block
    box: [0.04, 0.04, 0.04]
    position: [0.34, 0.05, 0.02]
    mass: 0.06
