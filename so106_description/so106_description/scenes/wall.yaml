# A wall straight ahead. The arm starts on its left; the same pose with shoulder_pan = 0.9 is on its
# right, and the straight way there runs through the wall. It stands just clear of `home`.
version: 1
start: [-0.9, 0.5, 0.0, 0.2, 0.0, 0.0]
obstacles:
  - name: wall
    box: [0.2, 0.02, 0.24]
    position: [0.495, 0.0, 0.12]
