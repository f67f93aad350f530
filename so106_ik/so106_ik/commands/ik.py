"""Find the joint values for a pose, or for a whole CSV recording.

  so106 ik 0.25 0 0.05 0 3.1416 0
  so106 ik 0.3 0 0.3 0 1.5 0 --all --unit deg
  so106 ik poses.csv --out joints.csv

A pose is x y z [m] and an axis-angle vector rx ry rz [rad], in base_link. A recording's header
names those six columns, and each row takes the answer nearest the row before. Where there is no
answer, you get the cause and the closest that the arm comes, and the exit status is 1.
Five joints keep the position, and say how much orientation they give up.
"""

import argparse
import math
import sys
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.documents import naming
from so106_core.errors import So106Error
from so106_core.scene import Scene
from so106_description.scene_file import load_scene
from so106_description.units import from_radians
from so106_ik.commands import shared
from so106_ik.commands.csv_file import Cell, read_table
from so106_ik.folds import Fold
from so106_ik.kinematics import Kinematics, Outcome, Solution
from so106_ik.poses import given_up, pose_from_vector, vector_from_pose

# A pose at a limit or at full stretch may be this far out just by being written down [m, rad].
_TYPED_GAPS = (2e-6, 1e-5)
_SCALES = ({"": 1.0, "m": 1.0, "cm": 1e-2, "mm": 1e-3}, {"": 1.0, "rad": 1.0, "deg": math.pi / 180})
_ANSWERED = (Outcome.OK, Outcome.TILTED)
_CAUSES = {
    Outcome.OUT_OF_REACH: "it is out of reach",
    Outcome.JOINT_LIMIT: "it needs a joint past its limit",
    Outcome.COLLISION: "every answer collides",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("values", nargs="+", metavar="VALUE", help="x y z rx ry rz, or a CSV file")
    shared.add_shared_arguments(parser)
    shared.add_payload(parser)
    parser.add_argument("--out", metavar="FILE", help="write the result here")
    parser.add_argument("--near", nargs="+", metavar="Q", help="prefer answers near here, not home")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--all", action="store_true", help="list the answer on every fold")
    which.add_argument("--fold", help=f"keep to one fold, such as {Fold(0)}")
    parser.add_argument(
        "--clear", action="store_true", help="leave out answers that touch the arm or the table"
    )
    parser.add_argument("--scene", metavar="FILE", help="as --clear, with this scene's obstacles")


def run(args: argparse.Namespace) -> int:
    avoid = load_scene(args.scene) if args.scene else Scene() if args.clear else None
    kinematics = shared.kinematics_for(args, avoid)
    unit, figures = args.unit or "rad", kinematics.figures
    near = figures.poses["home"]
    if args.near:
        values = shared.parse_numbers(args.near, figures.arm_names)
        near = shared.joints_in_radians(values[None], unit, figures, lambda _: "--near ")[0]
    if shared.names_a_file(args.values):
        return _convert(args, kinematics, unit, near)

    pose = shared.pose_in_radians(shared.parse_numbers(args.values, shared.POSE_COLUMNS))
    best, listed = _solve(args, kinematics, pose, near)
    shared.warn_of_load(args, figures, [best.q] * (best.status in _ANSWERED))

    def describe(solution: Solution) -> dict[str, Any]:
        return {"fold": str(solution.fold), "q": from_radians(solution.q, unit, figures).tolist()}

    document = {
        "frame": args.frame,
        "unit": unit,
        "status": str(best.status),
        "joints": figures.arm_names,
        **describe(best),
        "pose": vector_from_pose(best.pose).tolist(),
        "position_gap_m": best.position_gap_m,
        "orientation_gap_rad": best.orientation_gap_rad,
    }
    if args.all:
        document["answers"] = [describe(one) for one in listed if one.status in _ANSWERED]
    text = _in_words(best, listed, unit, kinematics)
    shared.deliver(args, shared.to_json(document) if args.json else text)
    return int(best.status not in _ANSWERED)


def _solve(
    args: argparse.Namespace, kinematics: Kinematics, pose: Array, near: Array
) -> tuple[Solution, list[Solution]]:
    """Return the best answer, and those to list."""
    best = kinematics.solve(pose, near, args.fold)
    exact = best.position_gap_m < _TYPED_GAPS[0] and best.orientation_gap_rad < _TYPED_GAPS[1]
    if exact and not (args.clear or args.scene):
        best = best._replace(status=Outcome.OK)
    answers = kinematics.nearest_answers(pose, near) if args.all else np.empty(0)
    if best.status is Outcome.TILTED:
        tilted = (kinematics.solve(pose, q, kinematics.fold(q)) for q in answers)
        return best, list(tilted) or [best]
    return best, [Solution(q, Outcome.OK, kinematics.fold(q), pose) for q in answers] or [best]


def _in_words(best: Solution, listed: list[Solution], unit: str, kinematics: Kinematics) -> str:
    lines = []
    if best.status is Outcome.COLLISION:
        lines.append(f"No answer: {_CAUSES[best.status]}. The nearest of them:")
    elif best.status is Outcome.TILTED:
        lines.append(f"{given_up(best.orientation_gap_rad).capitalize()}. The pose is:")
        lines.append(shared.columns(shared.POSE_COLUMNS, vector_from_pose(best.pose)))
    elif best.status is not Outcome.OK:
        lines.append(
            f"No answer: {_CAUSES[best.status]}. The closest pose is "
            f"{best.position_gap_m * 1e3:.4g} mm "
            f"and {math.degrees(best.orientation_gap_rad):.3g}° away:"
        )
        lines.append(shared.columns(shared.POSE_COLUMNS, vector_from_pose(best.pose)))
    names = kinematics.figures.arm_names
    lines.append(f"{f'fold [{unit}]':<19}" + "".join(f"{name:>14}" for name in names))
    for solution in listed:
        values = from_radians(solution.q, unit, kinematics.figures)
        lines.append(f"{solution.fold:<19}" + "".join(f"{round(v, 6) + 0:14.6f}" for v in values))
    return "\n".join(lines) + "\n"


def _convert(args: argparse.Namespace, kinematics: Kinematics, unit: str, near: Array) -> int:
    table, figures = read_table(args.values[0], shared.POSE_COLUMNS), kinematics.figures
    scales = []
    for index, (name, stated) in enumerate(zip(shared.POSE_COLUMNS, table.units, strict=True)):
        if stated not in _SCALES[index // 3]:
            raise So106Error(f"{table.path}: column {name} cannot be in {stated}")
        scales.append(_SCALES[index // 3][stated])
    names = [name if unit == "rad" else f"{name}_{unit}" for name in figures.arm_names]
    records, missed, answers = [], [], []
    for index, vector in enumerate(table.values * floats(scales)):
        with naming(f"{table.path}: row {table.rows[index]}"):
            pose = (pose_from_vector if all(table.units[3:]) else shared.pose_in_radians)(vector)
        best, listed = _solve(args, kinematics, pose, near)
        if best.status in _ANSWERED:
            answers.append(near := best.q)
        else:
            missed.append(table.rows[index])
        for solution in listed:
            cells = vector.tolist() + from_radians(solution.q, unit, figures).tolist()
            results: dict[str, Cell] = dict(zip((*shared.POSE_COLUMNS, *names), cells, strict=True))
            results.update(
                status=str(solution.status),
                fold=str(solution.fold),
                position_gap_m=solution.position_gap_m,
                orientation_gap_rad=solution.orientation_gap_rad,
            )
            records.append(shared.carried_over(table, index, results))
    shared.warn_of_load(args, figures, answers)
    shared.deliver_records(args, unit, records)
    if missed:
        print(
            f"so106 ik: {len(missed)} of {len(table.rows)} poses have no answer, the first in row "
            f"{missed[0]}: see the status column",
            file=sys.stderr,
        )
    return int(bool(missed))
