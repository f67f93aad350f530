"""Convert recordings to a LeRobot dataset, with one episode for each.

Run it in LeRobot's environment, with the plugin installed. No arm need be running. Joints
have the names and units of `--robot.type=so106`, so a policy trained on it runs on that robot.
"""

from __future__ import annotations

import argparse
from importlib.util import find_spec

from so106_core.documents import user_path
from so106_core.errors import So106Error
from so106_lab.commands.options import add_cameras, number_between

UNITS = ("degrees", "range", "radians")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE.mcap", help="From `so106 record` or `ros2 bag record`")
    add("--out", required=True, type=user_path, metavar="FOLDER", help="The dataset to make")
    add("--task", required=True, metavar="TEXT", help="What the episodes show, in a sentence")
    add("--fps", type=number_between(1, 100, "Hz"), default=30, help="Frames a second (30)")
    add("--units", choices=UNITS, default=UNITS[0], help="range is -100 to 100 (degrees)")
    add("--calibration", type=user_path, metavar="F", help="As --robot.calibration will be")
    add("--arm", metavar="NAME", help="Which namespace to read, if a file holds several")
    add("--robot", help="Not needed: a recording says which arm it is of")
    add_cameras(parser)


def run(args: argparse.Namespace) -> int:
    from so106_lab.recording.frames import Episode
    from so106_lab.recording.reader import Recording

    if args.fps != round(args.fps):
        raise So106Error(f"--fps is {args.fps:g}: LeRobot needs a whole number")
    if args.out.exists():
        raise So106Error(f"{args.out} exists: choose another name")
    if not (find_spec("lerobot") and find_spec("lerobot_robot_so106")):
        raise So106Error(
            "this needs LeRobot and the plugin: in LeRobot's environment, run "
            '`pip install ".[ros]" ./lerobot_robot_so106` in a clone'
        )
    episodes = [Episode(Recording(f, args.arm), round(args.fps), args.cameras) for f in args.files]
    for episode in episodes:
        for what, its, firsts in (
            ("joints", episode.figures.names, episodes[0].figures.names),
            ("cameras", episode.shapes, episodes[0].shapes),
        ):
            if its != firsts:
                raise episode.recording.fail(f"its {what} are {its}, and the first file's {firsts}")
        for note in episode.notes:
            print(f"{episode.recording.path}: a part is left out, as {note}.")

    from lerobot_robot_so106.dataset import write_dataset

    write_dataset(args.out, episodes, args.task, round(args.fps), args.units, args.calibration)
    print(f"Wrote {len(episodes)} episodes, {sum(map(len, episodes))} frames, to {args.out}.")
    return 0
