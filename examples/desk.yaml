# A sheet of paper on the table, as a frame that targets can name.
version: 1
frames:
  - {name: paper, position: [0.22, 0, 0], rotation: [0, 0, 0.2]}
