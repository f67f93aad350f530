"""Say where the hand is, for joint values or a whole CSV recording.

  so106 fk 0 -0.3 0.2 0.9 0 0
  so106 fk --unit deg 0 -17 11 52 0 0 --json
  so106 fk joints.csv --out poses.csv

A pose is x y z [m] and an axis-angle vector rx ry rz [rad], in base_link. A recording's header
names the joints, in any order. Its other columns are carried over.
"""

import argparse

from so106_core.errors import So106Error
from so106_description.units import UNITS
from so106_ik.commands import shared
from so106_ik.commands.csv_file import Table, read_table
from so106_ik.ellipsoid import manipulability
from so106_ik.kinematics import Kinematics
from so106_ik.poses import vector_from_pose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "values", nargs="+", metavar="VALUE", help="a value for each joint, or a CSV file"
    )
    shared.add_shared_arguments(parser)
    shared.add_payload(parser)
    parser.add_argument("--out", metavar="FILE", help="write the result here")


def run(args: argparse.Namespace) -> int:
    kinematics = shared.kinematics_for(args)
    if shared.names_a_file(args.values):
        _convert(args, kinematics)
        return 0
    unit, figures = args.unit or "rad", kinematics.figures
    values = shared.parse_numbers(args.values, figures.arm_names)
    q = shared.joints_in_radians(values[None], unit, figures)[0]
    shared.warn_of_load(args, figures, [q])
    pose, fold = kinematics.fk(q), kinematics.fold(q)
    vector, ellipsoid = vector_from_pose(pose), manipulability(kinematics.jacobian(q)[:3])
    document = {
        "frame": args.frame,
        "pose": vector.tolist(),
        "matrix": pose.tolist(),
        "fold": str(fold),
        "singular_values_m_rad": ellipsoid.singular_values.tolist(),
        "roundness": ellipsoid.roundness,
    }
    text = (
        f"{args.frame} in base_link [m, rad]:\n{shared.columns(shared.POSE_COLUMNS, vector)}\n"
        f"fold {fold}, roundness {ellipsoid.roundness:.2f}\n"
    )
    shared.deliver(args, shared.to_json(document) if args.json else text)
    return 0


def _unit(table: Table, given: str | None) -> str:
    """Return the recording's unit: the one that its header states, or else --unit."""
    stated = {unit for unit in table.units if unit}
    if len(stated) > 1 or not stated <= set(UNITS):
        raise So106Error(f"{table.path}: give all joints in one of {', '.join(UNITS)}")
    if given and stated - {given}:
        raise So106Error(f"{table.path}: its header says {min(stated)}, but --unit says {given}")
    return given or min(stated, default="rad")


def _convert(args: argparse.Namespace, kinematics: Kinematics) -> None:
    figures = kinematics.figures
    table = read_table(args.values[0], figures.arm_names)
    unit = _unit(table, args.unit)
    joints = shared.joints_in_radians(
        table.values, unit, figures, lambda row: f"{table.path}: row {table.rows[row]}, column "
    )
    names = [name if unit == "rad" else f"{name}_{unit}" for name in figures.arm_names]
    shared.warn_of_load(args, figures, list(joints))
    records = []
    for index, (given, q) in enumerate(zip(table.values.tolist(), joints, strict=True)):
        cells = given + vector_from_pose(kinematics.fk(q)).tolist()
        results = dict(zip((*names, *shared.POSE_COLUMNS), cells, strict=True))
        records.append(shared.carried_over(table, index, results))
    shared.deliver_records(args, unit, records)
