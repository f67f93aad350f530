"""The sim's cameras over ROS. `feed` is the sim's end, and `node` the process that draws."""
