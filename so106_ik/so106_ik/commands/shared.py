"""The options, inputs and outputs that the three commands share."""

import argparse
import json
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import pack_chain
from so106_core.documents import user_path, write_atomically
from so106_core.dynamics import joint_torques, pack_bodies
from so106_core.errors import So106Error
from so106_core.interface.backend import servo_info
from so106_core.interface.checks import ARM_SLACK_RAD
from so106_core.loads import overload
from so106_core.robot import Figures
from so106_core.scene import Scene
from so106_core.values import read_number
from so106_description.figures import add_robot_argument, load_figures
from so106_description.units import UNITS, from_radians, to_radians
from so106_ik.commands.csv_file import VERSION, VERSION_COLUMN, Cell, Table, format_csv, heading
from so106_ik.kinematics import Kinematics
from so106_ik.poses import checked_vector, pose_from_vector

POSE_COLUMNS = ("x", "y", "z", "rx", "ry", "rz")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    # argparse would take -1e-3, or -1,2,3, for an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument(
        "--unit",
        "--units",
        choices=UNITS,
        help="of joint values: radians (the default), degrees, or −100..100",
    )
    parser.add_argument("--frame", choices=("tcp", "flange"), default="tcp", help="default: tcp")
    add_robot_argument(parser)
    parser.add_argument("--tool", default="gripper", help="gripper (default), none or a tool file")
    parser.add_argument("--json", action="store_true", help="print JSON")


def kinematics_for(args: argparse.Namespace, avoid: Scene | None = None) -> Kinematics:
    return Kinematics(args.frame, load_figures(args.tool, args.robot), avoid=avoid)


def add_payload(parser: argparse.ArgumentParser) -> None:
    meaning = "at the tool point: warn if the servos cannot hold it there"
    parser.add_argument("--payload", type=float, default=0.0, metavar="KG", help=meaning)


def warn_of_load(args: argparse.Namespace, figures: Figures, joints: Sequence[Array]) -> None:
    """Warn, on standard error, of the first of these poses that the servos cannot hold."""
    *others, last = figures.joints
    payload_kg = read_number("--payload", args.payload, 0.0, 10.0, "kg")
    last = replace(last, link=last.link.with_point_mass(payload_kg, figures.tcp[:3, 3]))
    arm = pack_chain(figures), pack_bodies(replace(figures, joints=(*others, last)))
    max_effort = servo_info(figures, 0.0).max_effort
    for q in joints:
        if text := overload(figures.names, joint_torques(*arm, floats(q)), max_effort):
            print(f"warning: {text}", file=sys.stderr)
            return


def _as_numbers(words: Sequence[str]) -> list[float]:
    parts = re.split(r"[\s,;\[\]()]+", " ".join(words).replace("\u2212", "-"))
    return [float(part) for part in parts if part]


def names_a_file(words: Sequence[str]) -> bool:
    """Whether the command was given one file, rather than numbers."""
    try:
        _as_numbers(words)
    except ValueError:
        return len(words) == 1
    return len(words) == 1 and os.path.isfile(words[0])


def parse_numbers(words: Sequence[str], names: Sequence[str]) -> Array:
    """Return a finite number for each name. A list pasted with commas and brackets is taken."""
    try:
        values = _as_numbers(words)
    except ValueError as error:
        raise So106Error(f"{str(error).partition(': ')[2][:40]} is not a number") from None
    if len(values) != len(names):
        raise So106Error(f"give {len(names)} numbers ({' '.join(names)}), not {len(values)}")
    return checked_vector(values, len(names), "each value")


def pose_in_radians(vector: Array) -> Array:
    """Return the pose for x y z rx ry rz. A rotation of over a turn was most likely in degrees."""
    if (angle := math.hypot(*vector[3:])) > 2 * math.pi + 0.01:
        cure = "give radians, or in a file name the columns rx_deg, ry_deg, rz_deg"
        raise So106Error(f"rx ry rz turn by {angle:.4g} rad, which looks like degrees: {cure}")
    return pose_from_vector(vector)


def joints_in_radians(
    values: Array, unit: str, figures: Figures, place: Callable[[int], str] = lambda _: ""
) -> Array:
    """Convert rows of joint values, refusing any well past a limit. `place` names a row."""
    q = to_radians(values, unit, figures)
    limits = np.array([figures.lower, figures.upper])[:, : figures.dof]
    outside = np.argwhere((q < limits[0] - ARM_SLACK_RAD) | (q > limits[1] + ARM_SLACK_RAD))
    if len(outside):
        row, joint = outside[0]
        lower, upper = from_radians(limits, unit, figures)[:, joint]
        hint = ": for degrees or −100..100, add --unit deg or --unit norm" if unit == "rad" else ""
        raise So106Error(
            f"{place(row)}{figures.arm_names[joint]}: {values[row, joint]:g} is outside its "
            f"limits, {lower:.4g} to {upper:.4g} {unit}{hint}"
        )
    return q


def columns(words: Sequence[str], values: Array) -> str:
    """Return one indented line for each named value."""
    return "\n".join(
        f"  {w:<14}{round(v, 6) + 0:12.6f}" for w, v in zip(words, values, strict=True)
    )


def to_json(document: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **document}, indent=2, ensure_ascii=False) + "\n"


def carried_over(table: Table, index: int, results: dict[str, Cell]) -> dict[str, Cell]:
    """Return a row's results, after its other columns, such as a time."""
    taken = _keys((*results, VERSION_COLUMN))
    return {k: v[index] for k, v in table.others.items() if not _keys((k,)) <= taken} | results


@cache
def _keys(headings: tuple[str, ...]) -> set[str]:
    return {heading(cell)[0] for cell in headings}


def deliver(args: argparse.Namespace, text: str) -> None:
    """Print the result, or write it to --out."""
    if args.out is None:
        print(text, end="")
        return
    source, out = user_path(args.values[0]), user_path(args.out)
    if os.path.exists(out) and os.path.exists(source) and out.samefile(source):
        raise So106Error(f"--out {args.out} would overwrite the recording: choose another name")
    write_atomically(args.out, text)


def deliver_records(args: argparse.Namespace, unit: str, records: list[dict[str, Cell]]) -> None:
    document = {"frame": args.frame, "unit": unit, "rows": records}
    deliver(args, to_json(document) if args.json else format_csv(records))
