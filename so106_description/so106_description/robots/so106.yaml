# The SO-106's figures. The MJCF, the URDF, the kinematics and the clearance check all come from
# this file. SI units. Sources and credit are in docs/arm.md.
#
# Arm figures are in base_link with all joints at zero: x forward, y left, z up, table at z = 0.
# Boxes are measured envelopes, [low corner, high corner]. Masses and inertias are estimates.
# Inertia is [Ixx, Iyy, Izz, Ixz] about the centre of mass.
version: 1

base:
  name: base_link
  boxes: [[[-0.066, -0.056, 0.0], [0.026, 0.056, 0.072]]]
  mass: 0.156
  com: [-0.022, 0.0, 0.036]
  inertia: [116.0e-6, 129.0e-6, 121.0e-6, -1.0e-6]

# integral_rate is the controller's default ki over its kp [1/s]. It is lower on the joints that
# gravity does not load, because they hunt in their backlash.
joints:
  - name: shoulder_pan
    servo: {id: 1, model: sts3250, p: 22, d: 40}
    point: [0.0, 0.0, 0.0648]
    axis: [0, 0, -1]
    limits: [-2.15548, 2.15548]
    integral_rate: 1.5
    link:
      name: shoulder_link
      boxes: [[[-0.012, -0.026, 0.019], [0.051, 0.029, 0.129]]]
      mass: 0.121
      com: [0.031, 0.0, 0.090]
      inertia: [108.0e-6, 106.0e-6, 26.0e-6, -2.0e-6]
  - name: shoulder_lift
    servo: {id: 2, model: sts3250, p: 24, d: 40}
    point: [0.0303992, -0.0182778, 0.119]
    axis: [0, 1, 0]
    limits: [-1.79877, 1.78024]
    integral_rate: 4.0
    link:
      name: upper_arm_link
      boxes:
        - [[0.018, -0.032, 0.107], [0.043, 0.036, 0.249]]
        - [[0.023, -0.020, 0.219], [0.069, 0.020, 0.244]]
      mass: 0.145
      com: [0.038, 0.0, 0.206]
      inertia: [220.0e-6, 210.0e-6, 59.0e-6, -28.0e-6]
  - name: elbow_flex
    servo: {id: 3, model: sts3250, p: 22, d: 40}
    point: [0.0583992, -0.0182778, 0.231485]
    axis: [0, 1, 0]
    limits: [-1.78024, 1.5708]
    integral_rate: 4.0
    link:
      name: forearm_link
      boxes: [[[0.046, -0.030, 0.216], [0.203, 0.034, 0.253]]]
      mass: 0.137
      com: [0.153, 0.0, 0.234]
      inertia: [38.0e-6, 211.0e-6, 231.0e-6, -11.0e-6]
  # The wrist's ±π is the encoder's range. Its real stops and cable limits are unknown.
  - name: wrist_flex
    servo: {id: 4, model: sts3250, p: 22, d: 40}
    point: [0.1932992, -0.0252778, 0.236685]
    axis: [0, 1, 0]
    limits: [-3.141592653589793, 3.141592653589793]
    integral_rate: 4.0
    link:
      name: wrist_flex_link
      boxes: [[[0.179, -0.057, 0.217], [0.224, -0.025, 0.257]]]
      mass: 0.063
      com: [0.201, -0.045, 0.237]
      inertia: [9.0e-6, 16.0e-6, 14.0e-6, 0.0]
  - name: wrist_yaw
    servo: {id: 5, model: sts3215, p: 22, d: 40}
    point: [0.2138742, -0.0450278, 0.257135]
    axis: [0, 0, -1]
    limits: [-3.141592653589793, 3.141592653589793]
    integral_rate: 2.0
    link:
      name: wrist_yaw_link
      boxes: [[[0.194, -0.057, 0.257], [0.234, -0.033, 0.310]]]
      mass: 0.062
      com: [0.214, -0.045, 0.286]
      inertia: [13.0e-6, 16.0e-6, 8.0e-6, 0.0]
  - name: wrist_roll  # Its link is the tool.
    servo: {id: 6, model: sts3215, p: 22, d: 40}
    point: [0.2323242, -0.0450278, 0.299435]
    axis: [1, 0, 0]
    limits: [-3.141592653589793, 3.141592653589793]
    integral_rate: 2.0

# The clearance check watches every pair of links but neighbours and these.
# The tool comes within 7 mm of the flex link, and no motion brings it closer.
excluded_pairs: [[wrist_flex_link, tool_link]]
# These are held to a tenth of each margin. The yaw link passes 1.3 to 5 mm from the forearm in
# ordinary work, yet can be folded into it. Only two joints with short levers lie between them.
close_pairs: [[forearm_link, wrist_yaw_link]]
# MuJoCo makes no contact between these. In a tight fold their envelopes graze by 1 mm along the
# joint axes. No joint can yield that way, so a contact would wedge them for good.
grazing_pairs: [[shoulder_link, wrist_flex_link]]

# The flange sits at the last joint's point. Its x, y and z axes, in base_link:
flange_axes: [[0, -1, 0], [0, 0, -1], [1, 0, 0]]

# Tool figures are in the flange frame, and are estimates but for the stroke and the tool point.
tools:
  gripper:
    tcp: [0.0, 0.0, 0.1973]
    boxes:
      - [[-0.025, -0.025, 0.0], [0.025, 0.025, 0.055]]  # Servo and holder.
      - [[-0.095, -0.015, 0.055], [0.095, 0.015, 0.080]]  # Rail.
    mass: 0.33  # Fingers included. The inertia is that of the boxes, evenly filled.
    com: [0.0, 0.0, 0.075]
    inertia: [850.0e-6, 1250.0e-6, 480.0e-6, 0.0]
    jaws:
      servo: {id: 7, model: sts3215, p: 32, d: 2}
      stroke: 0.085
      # Servo travel from closed to open. A guess: each unit's is calibrated.
      travel: 2.0
      # The least, default and most squeeze [N]. Friction alone takes about 3 N; more heats the servo.
      force: [6.0, 20.0, 35.0]
      # The finger on the +x side, closed. The other is its mirror image.
      finger: [[0.0, -0.011, 0.080], [0.020, 0.011, 0.197]]
  none:  # The bare horn.
    tcp: [0.0, 0.0, 0.0]
    boxes: []
    mass: 0.003
    com: [0.0, 0.0, 0.001]
    inertia: [0.1e-6, 0.1e-6, 0.15e-6, 0.0]

poses:
  # Ready to work: the tool points forward and down, away from limits and singularities.
  home: [0.0, -0.3, 0.2, 0.9, 0.0, 0.0]
  # Folded, with the tool just over the table: the least distance to fall when torque goes off.
  park: [0.0, -1.4, 1.14, 1.35, 0.0, 0.0]
