"""Commands in, a smooth and safe joint reference out.

A command becomes a *motion*: the desired state at any time. A `ReferenceGenerator` follows it
through a jerk-limited filter, a few ticks at a time, and takes each block only if it can still
brake safely from its end. A *state* is a 3 × n array: position, velocity and acceleration.
"""
