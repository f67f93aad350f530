# The servos that a robot file can name.
version: 1

# robot.ServoModel gives the units. The 12 V servos are fitted to K-Scale's pendulum logs by
# benchmarks/servo_fit.py, and the 7.4 V one is Rhoban's fit. Stall torque and no-load speed are the
# datasheet's. Backlash was measured by others.
servos:
  sts3250:
    {model_number: 2825, volts: 12.0, full_duty_torque: 9.67, back_emf: 1.047, viscous: 0.052,
     friction: 0.028, load_friction: 0.24, stiction: 0.215, stiction_speed: 0.35, armature: 0.0093,
     max_speed: 7.95, stall_torque: 4.90, no_load_speed: 7.87, backlash: 0.0075,
     start_force: 0, dead_zone: 0}
  sts3215_7v4:
    {model_number: 777, volts: 7.4, full_duty_torque: 4.06, back_emf: 0.591, viscous: 0.028,
     friction: 0.053, load_friction: 0.30, stiction: 0.16, stiction_speed: 0.37, armature: 0.0216,
     max_speed: 5.10, stall_torque: 1.91, no_load_speed: 5.45, backlash: 0.0175,
     start_force: 0, dead_zone: 0}
  sts3215:
    {model_number: 777, volts: 12.0, full_duty_torque: 6.60, back_emf: 1.153, viscous: 0.012,
     friction: 0.114, load_friction: 0.263, stiction: 0.125, stiction_speed: 0.23, armature: 0.0193,
     max_speed: 4.87, stall_torque: 2.94, no_load_speed: 4.72, backlash: 0.0175,
     start_force: 16, dead_zone: 1}
