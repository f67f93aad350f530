"""Forward, closed-form and differential kinematics of the SO-106 and the SO-101."""

from so106_ik.ellipsoid import Manipulability, manipulability
from so106_ik.folds import Fold
from so106_ik.kinematics import Kinematics, Outcome, Solution
from so106_ik.poses import pose_from_vector, vector_from_pose

__all__ = [
    "Fold",
    "Kinematics",
    "Manipulability",
    "Outcome",
    "Solution",
    "manipulability",
    "pose_from_vector",
    "vector_from_pose",
]
