"""Teleoperation: one core, with rviz's interactive marker and a browser page in front of it."""
