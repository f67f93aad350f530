version: 1
seed: 7
mass: [0.8, 1.2]
stiffness: [0.6, 1.1]
extra_delay_s: [0, 0.02]
payload_kg: 0.1
