"""The names that only the teleop node serves. The first three are rviz's marker protocol."""

from dataclasses import replace

from so106_ros.topics import Service, Topic

# fmt: off
MARKERS = Service("teleop/get_interactive_markers", "visualization_msgs/GetInteractiveMarkers",
    "teleop", "Every marker, and the number of the last update")
UPDATE = Topic("teleop/update", "visualization_msgs/InteractiveMarkerUpdate", "out", "reliable",
    100, "Each change to the markers, numbered")
FEEDBACK = Topic("teleop/feedback", "visualization_msgs/InteractiveMarkerFeedback", "in",
    "reliable", 100, "Drags and menu choices")
STATUS = Topic("teleop/status", "diagnostic_msgs/DiagnosticStatus", "out", "latched", 1,
    "`idle`, `grabbed`, `tracking` or `unreachable`")
JOY = Topic("joy", "sensor_msgs/Joy", "in", "any", 10,
    "A gamepad, in the layout of `game_controller_node`")
# fmt: on

# The Stop button alone. Nothing is ever published here, so no frame rate makes rviz reset it.
STOP_MARKERS = replace(MARKERS, name="teleop_stop/get_interactive_markers")
STOP_UPDATE = replace(UPDATE, name="teleop_stop/update")
STOP_FEEDBACK = replace(FEEDBACK, name="teleop_stop/feedback")
