"""What the cores share: a robot's figures, commands, collision, dynamics and file reading."""
