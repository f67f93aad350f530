<?xml version="1.0"?>
<package format="3">
  <name>so106_ros</name>
  <version>0.1.0</version>
  <description>Topics, message checks, the paced loop and the Arm client for the SO-106.</description>
  <maintainer email="maintainers@so106.example">The so106 developers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>so106_core</exec_depend>
  <exec_depend>so106_description</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>trajectory_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
