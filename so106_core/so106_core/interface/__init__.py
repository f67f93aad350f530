"""The values that the cores hand to each other. No ROS and no clock.

Every `*_s` time is in seconds on one monotonic clock: the node's, or the lab's simulated one.
Joint arrays follow `Figures.names`: rad, rad/s and N·m, and for the gripper m, m/s and N.
"""
