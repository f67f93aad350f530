"""The `so106` commands that read a person's input device."""
