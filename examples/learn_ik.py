"""Why a network that learns pose → joints must see only one fold. NumPy only; no ROS.

A pose has up to eight answers. Regression gives their average, which is no answer at all. The
same befalls a policy whose demonstrations reach one place in different ways.
"""

import numpy as np

from so106_description.arrays import Array
from so106_ik import Fold, Kinematics, pose_from_vector

COUNT, HELD_OUT, HIDDEN, STEPS, BATCH = 6000, 500, 64, 6000, 128


def forward(layers: list[Array], inputs: Array) -> list[Array]:
    """Return each layer's input, then the output. A layer's last row is its bias."""
    values = [inputs]
    for layer in layers:
        total = values[-1] @ layer[:-1] + layer[-1]
        values.append(total if layer is layers[-1] else np.tanh(total))
    return values


def train(inputs: Array, joints: Array, random: np.random.Generator) -> list[Array]:
    """Fit two hidden layers to the mean squared error, by Adam."""
    shapes = (inputs.shape[1], HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 6)
    layers = [random.normal(0.0, 0.5 / rows**0.5, (rows + 1, width)) for rows, width in shapes]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    for step in range(STEPS):
        batch = random.integers(len(inputs), size=BATCH)
        values = forward(layers, inputs[batch])
        error = (values[-1] - joints[batch]) / BATCH
        for i in reversed(range(len(layers))):
            gradient = np.vstack([values[i].T @ error, error.sum(axis=0)])
            error = error @ layers[i][:-1].T * (1 - values[i] ** 2)
            means[i] += 0.1 * (gradient - means[i])
            squares[i] += 0.01 * (gradient**2 - squares[i])
            layers[i] -= 0.005 * (1 - step / STEPS) * means[i] / (np.sqrt(squares[i]) + 1e-8)
    return layers


def main() -> None:
    kinematics, random = Kinematics(), np.random.default_rng(0)

    # Poses over the table, with the tool pointing roughly forward and down.
    ready = kinematics.fk(kinematics.figures.poses["home"])
    poses = np.array([pose_from_vector(random.uniform(-0.3, 0.3, 6)) @ ready for _ in range(COUNT)])
    poses[:, :3, 3] = random.uniform((0.28, -0.18, 0.05), (0.38, 0.09, 0.2), (COUNT, 3))
    answers = kinematics.solve_batch(poses)  # n × 8 × 6: a slot for each fold, NaN where none.
    usable = np.isfinite(answers[:, Fold.FRONT_UP_DIRECT, 0])
    poses, answers = poses[usable], answers[usable]
    inputs = poses[:, :3].reshape(-1, 12)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)

    # Every label is an exact answer, either way.
    any_fold = [random.choice(np.flatnonzero(np.isfinite(row[:, 0]))) for row in answers]
    for name, folds in (("folds mixed", any_fold), ("one fold", Fold.FRONT_UP_DIRECT)):
        joints = answers[np.arange(len(answers)), folds]
        layers = train(inputs[HELD_OUT:], joints[HELD_OUT:], random)
        reached = np.array([kinematics.fk(q) for q in forward(layers, inputs[:HELD_OUT])[-1]])
        misses = np.linalg.norm(reached[:, :3, 3] - poses[:HELD_OUT, :3, 3], axis=1)
        print(f"{name}: the fingertips miss by {1000 * np.median(misses):.1f} mm (median)")


if __name__ == "__main__":
    main()
