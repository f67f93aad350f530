# A pen on the bare flange, for `so106 up --tool examples/pen.yaml`. All is in the flange's frame.
version: 1
base: none
tcp: [0, 0, 0.15]
shapes:
  - {name: pen, cylinder: [0.005, 0.15], position: [0, 0, 0.075], mass: 0.02}
