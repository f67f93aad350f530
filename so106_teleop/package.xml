<?xml version="1.0"?>
<package format="3">
  <name>so106_teleop</name>
  <version>0.1.0</version>
  <description>Teleoperation: a marker for rviz, a page for a browser, a leader arm and a gamepad.</description>
  <maintainer email="maintainers@so106.example">The so106 developers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>so106_control</exec_depend>
  <exec_depend>so106_core</exec_depend>
  <exec_depend>so106_description</exec_depend>
  <exec_depend>so106_ik</exec_depend>
  <exec_depend>so106_ros</exec_depend>

  <test_depend>so106_lab</test_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
