<?xml version="1.0"?>
<package format="3">
  <name>so106_core</name>
  <version>0.1.0</version>
  <description>What the cores share: a robot's figures, commands and tickets, collision, dynamics and file reading.</description>
  <maintainer email="maintainers@so106.example">The so106 developers</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>python3-numba</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-scipy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
