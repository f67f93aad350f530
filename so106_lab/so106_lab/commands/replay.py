"""Send a recording's targets to a running arm again, at their own pace.

The planner first takes the arm to where the recording began. The controller's mode follows the
recording, and is put back at the end. Its gains, its speed and the scene stay as they are now.
Ctrl+C brakes the arm.
"""

from __future__ import annotations

import argparse
from contextlib import closing

from so106_lab.commands.options import add_namespace, stop_requests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE.mcap", help="From `so106 record` or `ros2 bag record`"
    )
    parser.add_argument(
        "--from-here", action="store_true", help="Do not go to the recording's start first"
    )
    parser.add_argument(
        "--arm",
        metavar="NAME",
        help="Which namespace to read, if the file holds several. --namespace is the arm to move",
    )
    add_namespace(parser)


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
    if script.teleoperated:
        print("Its teleoperation is left out.")
    with (
        Arm(args.namespace, robot=args.robot) as arm,
        closing(Observer(args.namespace)) as observer,
        stop_requests() as requests,
        closing(Player(script, arm, observer, lambda: requests)) as player,
    ):
        if not args.from_here:
            print("Going to the start.", flush=True)
            player.go_to_start()
        seconds = script.cues[-1].time_s - script.cues[0].time_s
        print(f"Playing {len(script.cues)} targets over {seconds:.1f} s.", flush=True)
        player.play()
    print("Done.")
    return 0
