# The SO-101's figures, in the form of so106.yaml. Axes, limits, masses and the tool point are those
# of so101_new_calib.urdf in TheRobotStudio/SO-ARM100 (Apache-2.0), with base_link moved to the
# table under the pan axis. Boxes are the envelopes of its parts.
version: 1

base:
  name: base_link
  boxes: [[[-0.070, -0.056, 0.0], [0.026, 0.056, 0.072]]]
  mass: 0.147
  com: [-0.0251, 0.0, 0.0359]
  inertia: [114.7e-6, 136.1e-6, 130.4e-6, 5.0e-6]

joints:
  - name: shoulder_pan
    servo: {id: 1, model: sts3215_7v4, p: 22, d: 40}
    point: [0.0, 0.0, 0.0648]
    axis: [0, 0, -1]
    limits: [-1.91986, 1.91986]
    integral_rate: 1.5
    link:
      name: shoulder_link
      boxes: [[[-0.012, -0.026, 0.019], [0.051, 0.029, 0.129]]]
      mass: 0.100
      com: [0.0308, 0.0, 0.0901]
      inertia: [83.8e-6, 81.0e-6, 24.0e-6, -1.2e-6]
  - name: shoulder_lift
    servo: {id: 2, model: sts3215_7v4, p: 24, d: 40}
    point: [0.0303992, -0.0182778, 0.119]
    axis: [0, 1, 0]
    limits: [-1.74533, 1.74533]
    integral_rate: 4.0
    link:
      name: upper_arm_link
      boxes:
        - [[0.018, -0.032, 0.107], [0.043, 0.036, 0.249]]
        - [[0.023, -0.020, 0.219], [0.069, 0.020, 0.244]]
      mass: 0.103
      com: [0.0388, 0.0, 0.2088]
      inertia: [147.3e-6, 142.5e-6, 40.8e-6, -19.8e-6]
  - name: elbow_flex
    servo: {id: 3, model: sts3215_7v4, p: 22, d: 40}
    point: [0.0583992, -0.0182778, 0.23157]
    axis: [0, 1, 0]
    limits: [-1.69, 1.69]
    integral_rate: 4.0
    link:
      name: forearm_link
      boxes:
        - [[0.046, -0.030, 0.219], [0.203, 0.034, 0.249]]
        - [[0.149, -0.027, 0.216], [0.177, 0.030, 0.254]]
      mass: 0.104
      com: [0.1565, 0.0, 0.2348]
      inertia: [28.7e-6, 145.3e-6, 159.8e-6, -7.4e-6]
  - name: wrist_flex
    servo: {id: 4, model: sts3215_7v4, p: 22, d: 40}
    point: [0.1932992, -0.0182778, 0.23677]
    axis: [0, 1, 0]
    limits: [-1.65806, 1.65806]
    integral_rate: 4.0
    link:
      name: wrist_link
      boxes: [[[0.181, -0.027, 0.221], [0.259, 0.035, 0.257]]]
      mass: 0.079
      com: [0.2319, 0.0098, 0.2369]
      inertia: [25.4e-6, 21.0e-6, 36.8e-6, 0.0]
  - name: wrist_roll  # Its link is the tool.
    servo: {id: 5, model: sts3215_7v4, p: 22, d: 40}
    point: [0.2543992, -0.0001778, 0.23677]
    axis: [-1, 0, 0]
    limits: [-2.74385, 2.84121]
    integral_rate: 2.0

# At zero the maker's flange is rolled by 0.04868 rad. It is square in the middle of the limits.
flange_axes: [[0, 0.0486603, -0.9988154], [0, 0.9988154, 0.0486603], [1, 0, 0]]

tools:
  gripper:
    tcp: [0.0079, -0.0002181, 0.0981274]  # On the face of the fixed finger.
    boxes: [[[-0.031, -0.028, 0.0], [0.035, 0.024, 0.040]]]
    mass: 0.099  # The jaw included.
    com: [-0.0018, 0.0002, 0.0285]
    inertia: [42.0e-6, 60.0e-6, 38.0e-6, 0.0]
    jaws:
      servo: {id: 6, model: sts3215_7v4, p: 32, d: 2}
      # The opening is the arc that the jaw's pad travels. Up to 0.04 m that is the gap, to 2 mm.
      stroke: 0.15
      travel: 1.94
      force: [2.5, 8.0, 12.0]  # The most is half of the servo's stall torque, as LeRobot sets it.
      finger: [[0.0079, -0.006, 0.090], [0.016, 0.006, 0.1044]]  # The fixed finger's pad.
      hinge:
        point: [-0.0202, 0.0, 0.0234]
        closed: -0.197
        fixed: [[[0.0116, -0.010, 0.040], [0.030, 0.010, 0.090]]]
        moving:
          - [[-0.016, -0.006, 0.093], [-0.0079, 0.006, 0.1054]]
          - [[-0.029, -0.010, 0.040], [-0.0116, 0.010, 0.093]]
  none:  # The bare horn.
    tcp: [0.0, 0.0, 0.0]
    boxes: []
    mass: 0.003
    com: [0.0, 0.0, 0.001]
    inertia: [0.1e-6, 0.1e-6, 0.15e-6, 0.0]

poses:
  home: [0.0, -0.3, 0.2, 0.9, 0.0]
  park: [0.0, -1.5, 1.4, 1.05, 0.0]
