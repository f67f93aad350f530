# How much camera delay does a tool-delta policy bear, on arms that differ from the model?
version: 1
seed: 0
episodes: 10
set:
  task: reach
  interface: tool_delta
sweep:
  observation_delay_s: [0.0, 0.2, 0.4]
  chunk_length: [1, 10]
randomisation:
  mass: [0.9, 1.2]
  stiffness: [0.7, 1.3]
  friction: [0.5, 2.0]
