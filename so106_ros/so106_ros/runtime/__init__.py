"""What runs a node: its process, loop, parameters, log and health."""
