<?xml version="1.0"?>
<package format="3">
  <name>so106_bringup</name>
  <version>0.1.0</version>
  <description>Launch files, actions and the so106 command.</description>
  <maintainer email="maintainers@so106.example">The so106 developers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>so106_core</exec_depend>
  <exec_depend>so106_control</exec_depend>
  <exec_depend>so106_description</exec_depend>
  <exec_depend>so106_ik</exec_depend>
  <exec_depend>so106_lab</exec_depend>
  <exec_depend>so106_planner</exec_depend>
  <exec_depend>so106_ros</exec_depend>
  <exec_depend>so106_sim</exec_depend>
  <exec_depend>so106_teleop</exec_depend>
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>control_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>robot_state_publisher</exec_depend>
  <exec_depend>rviz2</exec_depend>

  <test_depend>python3-pytest</test_depend>
  <test_depend>launch_testing</test_depend>
  <test_depend>launch_testing_ros</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
