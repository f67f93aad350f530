"""Draw where the hand can get to, or answer for one point.

  so106 workspace                          draws workspace.png
  so106 workspace --orientation forward --height 0.2 --scene shelf
  so106 workspace 0.25 0 0.05              answers for that point [m]

The picture is a side view and a top view. It shows the reachable set, the share of orientations
that each point can be reached in, the dexterous set (all of them), and where one orientation is
possible. Poses in which the arm, with its gripper closed, touches itself, the table or the scene do
not count. For five joints, the share is of pitches and rolls.
"""

import argparse
import math
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation

from so106_core.arrays import Array, floats
from so106_core.documents import check_writable, user_path
from so106_core.errors import So106Error
from so106_core.scene import Scene
from so106_core.values import read_number
from so106_description.scene_file import load_scene
from so106_description.units import from_radians
from so106_ik.commands import shared
from so106_ik.kinematics import Kinematics
from so106_ik.poses import vector_from_pose
from so106_ik.workspace import Workspace, pointing, spread

_DIRECTIONS = {
    "down": (0, 0, -1),
    "up": (0, 0, 1),
    "forward": (1, 0, 0),
    "back": (-1, 0, 0),
    "left": (0, 1, 0),
    "right": (0, -1, 0),
}
_MAP_ORIENTATIONS, _EDGE_ORIENTATIONS, _POINT_ORIENTATIONS = 150, 1500, 20_000
_STEPS_M = (0.004, 0.1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("values", nargs="*", metavar="X Y Z", help="a point to answer for [m]")
    shared.add_shared_arguments(parser)
    parser.add_argument(
        "--orientation",
        nargs="+",
        default=["down"],
        metavar="WAY",
        help=f"where the tool points, at any roll: {', '.join(_DIRECTIONS)}; or rx ry rz "
        "(default: down)",
    )
    parser.add_argument("--out", metavar="FILE", help="the picture: .png, .svg or .pdf")
    parser.add_argument("--height", type=float, default=0.05, help="of the top view [m]")
    parser.add_argument("--step", type=float, default=0.0125, help="of the picture's grid [m]")
    world = parser.add_mutually_exclusive_group()
    world.add_argument("--scene", metavar="FILE", help="keep clear of this scene's obstacles too")
    world.add_argument("--ignore-collisions", action="store_true", help="count every answer")


def run(args: argparse.Namespace) -> int:
    avoid = None if args.ignore_collisions else load_scene(args.scene) if args.scene else Scene()
    kinematics = shared.kinematics_for(args, avoid)
    workspace = Workspace(kinematics, avoid)
    label, rotations = _orientation(args.orientation)
    document: dict[str, Any] = {"frame": args.frame, "orientation": label}
    lines = []
    if args.values:
        point = shared.parse_numbers(args.values, shared.POSE_COLUMNS[:3])
        document |= _answer(workspace, kinematics, point, rotations, args.unit or "rad")
        lines += _answer_in_words(document)
    if args.out or not args.values:
        document |= _draw(args, workspace, label, rotations)
        lines += _map_in_words(document)
    print(shared.to_json(document) if args.json else "\n".join(lines) + "\n", end="")
    return 0


def _orientation(words: list[str]) -> tuple[str, Array]:
    """Return an orientation's name, and the rotations of which any one will do."""
    if len(words) == 1 and words[0] in _DIRECTIONS:
        rolls = np.linspace(0.0, 2.0 * math.pi, 12, endpoint=False)
        return f"pointing {words[0]}", pointing(_DIRECTIONS[words[0]], rolls)
    try:
        turn = shared.parse_numbers(words, shared.POSE_COLUMNS[3:])
    except So106Error:
        raise So106Error(f"--orientation takes {', '.join(_DIRECTIONS)}, or rx ry rz") from None
    label = "turned by " + " ".join(f"{value:g}" for value in turn)
    return label, floats([shared.pose_in_radians(np.r_[0.0, 0.0, 0.0, turn])[:3, :3]])


def _answer(
    workspace: Workspace, kinematics: Kinematics, point: Array, wanted: Array, unit: str
) -> dict[str, Any]:
    rotations = np.concatenate([wanted, spread(_POINT_ORIENTATIONS)])
    possible = workspace.possible(point[None], rotations, any_yaw=True)[0] > 0.0
    possible[: len(wanted)] = workspace.possible(point[None], wanted)[0] > 0.0
    in_orientation = bool(possible[: len(wanted)].any())
    answer = {
        "point_m": point.tolist(),
        "reachable": bool(possible.any()),
        "dexterous": bool(possible[len(wanted) :].all()),
        "orientation_share": float(possible[len(wanted) :].mean()),
        "in_orientation": in_orientation,
    }
    if not possible.any():
        return answer
    poses = np.tile(np.eye(4), (len(rotations), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations, point
    poses = poses[np.flatnonzero(possible[: len(wanted)] if in_orientation else possible)]
    home = kinematics.figures.poses["home"]
    solutions = [kinematics.solve(pose) for pose in poses[:: max(len(poses) // 200, 1)]]
    best = min(solutions, key=lambda solution: float(np.linalg.norm(solution.q - home)))
    example = {
        "pose": vector_from_pose(best.pose).tolist(),
        "q": from_radians(best.q, unit, kinematics.figures).tolist(),
        "unit": unit,
        "fold": str(best.fold),
    }
    return {**answer, "example": example}


def _answer_in_words(answer: dict[str, Any]) -> list[str]:
    if not answer["reachable"]:
        return ["Not reachable, in any orientation."]
    share, example = answer["orientation_share"], answer["example"]
    kind = "dexterous" if answer["dexterous"] else "not dexterous"
    return [
        f"Reachable, in {100 * share:.3g} % of orientations: {kind}.",
        f"{answer['orientation'].capitalize()}: {'yes' if answer['in_orientation'] else 'no'}.",
        f"For example, on fold {example['fold']} [{example['unit']}]: "
        + " ".join(f"{round(value, 4) + 0:g}" for value in example["q"]),
    ]


def _draw(args: argparse.Namespace, space: Workspace, label: str, wanted: Array) -> dict[str, Any]:
    from so106_ik.commands.workspace_plot import Slice, draw  # matplotlib takes 0.4 s to import.

    check_writable(out := user_path(args.out or "workspace.png"), picture=True)
    read_number("--step", args.step, *_STEPS_M, "m")
    read_number("--height", args.height, -1.0, 1.0, "m")
    half = math.ceil(space.bound_m / args.step) + 1
    across = args.step * np.arange(-half, half + 1.0)
    up = across[0 if args.ignore_collisions else half - 1 :]
    up = np.r_[up, up[-1] + args.step * np.arange(1, round(0.12 / args.step) + 1)]

    def survey(title: str, axis: str, second: Array) -> Slice:
        points = np.zeros((len(second), len(across), 3))
        points[..., 0], points[..., 2] = across, args.height
        points[..., "xyz".index(axis)] = second[:, None]
        return Slice(title, axis, across, second, *_survey(space, points, wanted))

    side = survey("From the side, at y = 0", "z", up)
    top = survey(f"From above, at z = {args.height:g} m", "y", across)
    draw(out, [side, top], f"Workspace of {args.frame}", label)

    def figures(view: Slice) -> dict[str, float]:
        reachable = (view.share > 0.0) | (view.possible > 0.0)
        return {
            "reachable_m2": float(reachable.sum() * args.step**2),
            "dexterous_m2": float((view.share == 1.0).sum() * args.step**2),
            "in_orientation_m2": float(view.possible.sum() * args.step**2),
            "best_orientation_share": float(view.share.max()),
        }

    return {"picture": str(out), "step_m": args.step, "side": figures(side), "top": figures(top)}


def _survey(space: Workspace, grid: Array, wanted: Array) -> tuple[Array, Array]:
    """Return each point's share of all orientations, and whether a wanted one is possible."""
    coarse, fine = spread(_MAP_ORIENTATIONS), spread(_EDGE_ORIENTATIONS)
    share = floats([space.possible(row, coarse, any_yaw=True).mean(axis=1) for row in grid])
    # At the edge only a few orientations are left, which the coarse sample can miss.
    edge = binary_dilation(share > 0.0, iterations=2) & (share == 0.0)
    share[edge] = space.possible(grid[edge], fine, any_yaw=True).mean(axis=1)
    return share, floats([space.possible(row, wanted).max(axis=1) for row in grid])


def _map_in_words(document: dict[str, Any]) -> list[str]:
    return [f"Wrote {document['picture']}."] + [
        f"{name.capitalize()} view: reachable {view['reachable_m2']:.3f} m², "
        f"{document['orientation']} {view['in_orientation_m2']:.3f} m², "
        f"dexterous {view['dexterous_m2']:.3f} m² "
        f"(at best {100 * view['best_orientation_share']:.0f} % of orientations)."
        for name in ("side", "top")
        if (view := document[name])
    ]
