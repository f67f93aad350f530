"""The SO-101 over ROS: every node takes `robot`, and the client and the commands follow."""

import pytest

from so106_bringup.cli import main
from so106_core.errors import So106Error
from so106_ik import Kinematics, pose_from_vector
from so106_ik.poses import gaps
from so106_ros import Arm


def test_it_reaches_a_position_says_what_it_gave_up_grips_and_parks(start_rig):
    target = pose_from_vector([0.25, 0.1, 0.2, 0, 1.57, 0])
    least_rad = Kinematics(robot="so101").solve(target).orientation_gap_rad
    with start_rig(robot="so101") as rig:
        namespace = rig.options.namespace
        with pytest.raises(So106Error, match="the running arm is so101"):
            Arm(namespace, robot="so106")
        with Arm(namespace, robot="so101") as arm:
            assert (arm.schema.robot, arm.schema.dof, arm.schema.contact_limit_n) == ("so101", 5, 5)
            arm.configure(contact_limit_n=100.0)  # A sim that is short of CPU lags as if held.
            arm.move_to(target, straight=True)
            assert gaps(arm.state.pose, target) == pytest.approx((0, least_rad), abs=0.02)
            assert "give up 21.9°" in arm.status("ik").values["reason"]
            assert not arm.grip(0.03).grasped
        assert main(["park", "--namespace", namespace, "--robot", "so101"]) == 0
