"""Move one joint of a running arm by a small step, and say where it went.

  so106 jog wrist_roll 0.1
  so106 jog elbow_flex -5 --degrees
  so106 jog gripper 0.01                opens by 10 mm

A step is at most 30° (0.52 rad), or 0.04 m for the gripper, and ends at the joint's limit.
"""

from __future__ import annotations

import argparse
import math
import time
from typing import TYPE_CHECKING

from so106_bringup.commands import add_namespace
from so106_bringup.processes import interrupt_once
from so106_core.errors import Refusal, So106Error

if TYPE_CHECKING:
    from so106_ros import Arm

MAX_STEP_RAD, MAX_STEP_M = math.radians(30), 0.04
_SPEED_RAD_S = 0.3  # The mean, unless the speed limit in force is lower.
_SETTLE_S = 0.4
_MISS_RAD = 0.03  # More than backlash explains. With under half the step made, it has failed.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("joint", help="As `so106 status` names it")
    parser.add_argument("step", type=float, help="In rad, or in m for the gripper")
    parser.add_argument("--degrees", action="store_true", help="The step is in degrees")
    add_namespace(parser)


def checked_step(joint: str, step: float, degrees: bool) -> float:
    """Return the step in rad or m, or refuse one that looks like a slip."""
    if not math.isfinite(step) or step == 0:
        raise Refusal(f"the step must be a finite number other than 0, not {step:g}")
    if joint == "gripper":
        if degrees or abs(step) > MAX_STEP_M:
            raise Refusal(f"the gripper's step is in metres, at most {MAX_STEP_M:g}: 0.01 is 10 mm")
        return step
    step_rad = math.radians(step) if degrees else step
    if abs(step_rad) > MAX_STEP_RAD:
        given = f"{step:g}°" if degrees else f"{step:g} rad. If you meant degrees, add --degrees"
        raise Refusal(f"a step is at most 30° ({MAX_STEP_RAD:.2f} rad), not {given}")
    return step_rad


def _jog(arm: Arm, joint: str, step: float) -> None:
    from so106_core.interface.checks import joint_indices
    from so106_ros.client import MotionFailed

    schema, state = arm.schema, arm.state
    (i,) = joint_indices([joint], schema.joints)
    jaws, unit = joint == "gripper", schema.units[i]
    # An arm joint sags under its reference, and jaws that grip are far from theirs.
    start = state.position[i] if jaws else state.reference[i]
    target = min(max(start + step, schema.lower[i]), schema.upper[i])
    if (target - start) / step < 0.01:
        raise Refusal(f"{joint} is at its limit, {target:.3f} {unit}: jog it the other way")
    failure = ""
    try:
        if jaws:
            note = ", and is gripping something" * arm.grip(target).grasped
        else:
            speed = min(_SPEED_RAD_S, schema.max_velocity[i] / 2)
            times_s = [max(abs(target - start) / speed, 0.5)]
            arm.send_chunk({joint: [target]}, times_s=times_s).wait()
            note = ""
    except MotionFailed as error:
        failure, note = str(error), ""
    time.sleep(_SETTLE_S)
    end = arm.state.position[i]
    moved = end - state.position[i]
    degrees = "" if jaws else f" ({math.degrees(moved):+.1f}°)"
    note = note or ", its limit" * bool(target != start + step and not failure)
    print(f"{joint} moved by {moved:+.3f} {unit}{degrees}, to {end:.3f} {unit}{note}.", flush=True)
    short = abs(target - start - moved)
    if not (failure or jaws) and short > max(_MISS_RAD, abs(target - start) / 2):
        failure = f"it is {short:.2f} rad from where it was sent: is something in the way?"
    if failure:
        raise So106Error(failure)


def run(args: argparse.Namespace) -> int:
    step = checked_step(args.joint, args.step, args.degrees)

    from so106_ros import Arm

    with interrupt_once(), Arm(args.namespace, robot=args.robot) as arm:
        _jog(arm, args.joint, step)
    return 0
