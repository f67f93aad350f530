"""Play a recording on a running arm: its targets, or the motion that a person gave it.

The planner first takes the arm to where the recording began. If a person moved the arm, in
freedrive or by teleoperation, its measured motion is played in position mode. Otherwise its targets
are sent again, and the controller's mode follows the recording. The mode is put back at the end.
Gains, speed and the scene stay as they are now. Ctrl+C brakes the arm.
"""

from __future__ import annotations

import argparse
import math
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from so106_core.documents import naming
from so106_lab.commands.options import add_namespace, stop_requests

if TYPE_CHECKING:
    from so106_core.interface.view import ActionSchema
    from so106_lab.recording.demonstration import JointPath
    from so106_lab.recording.player import Player
    from so106_lab.recording.reader import Recording
    from so106_lab.recording.script import Script

_NOTICED_RAD = 0.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE.mcap", help="From `so106 record` or `ros2 bag record`"
    )
    parser.add_argument(
        "--from-here", action="store_true", help="Do not go to the recording's start first"
    )
    parser.add_argument(
        "--play",
        choices=("targets", "measured"),
        help="What to play (default: measured if a person moved the arm, else targets)",
    )
    parser.add_argument(
        "--arm",
        metavar="NAME",
        help="Which namespace to read, if the file holds several. --namespace is the arm to move",
    )
    add_namespace(parser)


def _demonstration(recording: Recording, script: Script, play: str | None) -> JointPath | None:
    """The measured motion, if that is what to play."""
    from so106_lab.recording import demonstration
    from so106_lab.report.run import load_run

    by_hand = script.teleoperated or script.freedriven
    if play == "measured" or (play is None and by_hand):
        run = load_run(recording)
        if play or not script.cues or demonstration.was_taught(run):
            with naming(recording.path):
                span = demonstration.moving_span(run)
            if span.note:
                print(f"It is played only until {span.note}.")
            return demonstration.measured_path(run, span)
    if not script.cues:
        raise recording.fail("the recording holds no targets: `--play measured` plays its motion")
    if by_hand:
        print("What a person did to the arm is left out.")
    return None


def _follow(player: Player, recorded: JointPath, schema: ActionSchema) -> None:
    from so106_lab.recording.demonstration import within_limits

    path = within_limits(recorded, schema)
    took_s, takes_s = recorded.times_s[-1], path.times_s[-1]
    slowed = f", slowed to {takes_s:.1f} s by the limits" if takes_s > took_s + 0.1 else ""
    print(f"Playing {took_s:.1f} s of measured motion{slowed}.", flush=True)
    if (gap_rad := player.follow(path)) > _NOTICED_RAD:
        print(f"A guard or a limit kept a joint up to {math.degrees(gap_rad):.1f}° off the path.")


def run(args: argparse.Namespace) -> int:
    from so106_lab.recording.player import TARGETS, Player
    from so106_lab.recording.reader import Recording
    from so106_lab.recording.script import read_script
    from so106_ros import Arm
    from so106_ros.runtime.observer import Observer

    recording = Recording(args.file, args.arm)
    script = read_script(recording, TARGETS)
    if recording.cut:
        print("The recording was cut off: it is played as far as it goes.")
    if path := _demonstration(recording, script, args.play):
        script = replace(script, cues=[], start=path.positions[0])
    with (
        Arm(args.namespace, robot=args.robot) as arm,
        closing(Observer(args.namespace)) as observer,
        stop_requests() as requests,
        closing(Player(script, arm, observer, lambda: requests)) as player,
    ):
        if not args.from_here:
            print("Going to the start.", flush=True)
            player.go_to_start()
        if path:
            _follow(player, path, arm.schema)
        else:
            seconds = script.cues[-1].time_s - script.cues[0].time_s
            print(f"Playing {len(script.cues)} targets over {seconds:.1f} s.", flush=True)
            player.play()
    print("Done.")
    return 0
