version: 1
seed: 0
episodes: 10              # in each cell; at most 100,000 in all
set: {task: wipe, interface: impedance}
sweep:
  stiffness: [100, 200, 400]
  inference_delay_s: [0, 0.1]
randomisation:            # or the name of a randomisation file
  mass: [0.9, 1.2]
  friction: [0.5, 2.0]
