"""The environments' scripted experts, on arms that differ from the controller's model."""

RANGES = {
    "mass": (0.85, 1.15),
    "stiffness": (0.85, 1.15),
    "friction": (0.7, 1.3),
    "backlash": (0.5, 1.5),
    "extra_delay_s": (0.0, 0.01),
    "contact_friction": (0.5, 0.9),
}
ENVIRONMENTS = ("Reach", "PickPlace", "Stack", "Wipe", "Peg")


def expert_episode(env, seed):
    """Run one episode to its end, and return the last `info`."""
    env.reset(seed=seed)
    while True:
        _, _, terminated, truncated, info = env.step(env.unwrapped.expert_action())
        if terminated or truncated:
            return info
