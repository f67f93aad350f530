"""Record a running arm's targets, references, states and cameras, until Ctrl+C.

The file is MCAP, as rosbag2 writes it. A kill loses at most the last half second. If a camera dies
or the disk fills, the recording ends and the arm is stopped.
"""

from __future__ import annotations

import argparse
import math
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from so106_core.documents import user_path
from so106_core.errors import So106Error
from so106_lab.commands.options import add_cameras, add_namespace, number_between, stop_requests

if TYPE_CHECKING:
    from so106_lab.recording.cameras import Cameras
    from so106_lab.recording.writer import RecordingWriter
    from so106_ros.runtime.observer import Arrival, Observer

_POLL_S = 0.02
_FLUSH_S = 0.4
_PATIENCE_S = 5.0
_FIRST_PICTURE_S = 20.0  # A simulated camera takes a while to start.
_MAX_EARLY = 10_000  # Messages kept from before the arm is heard.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.mcap", help="The recording to write")
    parser.add_argument(
        "--duration",
        type=number_between(0.1, 1e7, "s"),
        default=math.inf,
        metavar="S",
        help="End this long after the arm is first heard",
    )
    parser.add_argument(
        "--servo", action="store_true", help="Also record the fast servo/command and servo/state"
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists")
    add_cameras(parser)
    add_namespace(parser)


def _await_arm(observer: Observer, requests: list[int], patient: bool) -> list[Arrival]:
    """Return what has arrived by the time the arm's schema does, or raise `So106Error`."""
    from so106_ros import topics

    where = f"namespace {observer.namespace}"
    early: deque[Arrival] = deque(maxlen=_MAX_EARLY)
    complain_s = time.monotonic() + _PATIENCE_S
    while True:
        time.sleep(_POLL_S)
        arrivals = observer.take()
        if any(arrival.topic is topics.ACTION_SCHEMA for arrival in arrivals):
            return [*early, *arrivals]
        early.extend(arrivals)
        late = time.monotonic() > complain_s
        if late:
            complain_s = math.inf
            print(f"Waiting for an arm in {where}.", file=sys.stderr)
        if requests or (late and not patient):
            raise So106Error(f"no arm was heard in {where}: start one with `so106 up`")


def _await_cameras(observer: Observer, cameras: Cameras, requests: list[int]) -> list[Arrival]:
    """Return what has arrived by the time that each named camera has sent a picture."""
    early: list[Arrival] = []
    deadline_s = time.monotonic() + _FIRST_PICTURE_S
    while cameras.awaited:
        if requests or time.monotonic() > deadline_s:
            raise So106Error(f"no picture has come on camera/{cameras.awaited[0]}/image_raw")
        time.sleep(_POLL_S)
        early += (arrivals := observer.take())
        cameras.check(arrivals)
    return early


def _write(
    observer: Observer,
    cameras: Cameras,
    writer: RecordingWriter,
    arrivals: list[Arrival],
    over: Callable[[], bool],
) -> None:
    """Write what has arrived and all that follows, until it is `over()` or a camera dies."""
    flush_s, last_round, announced = 0.0, False, set[str]()
    while not last_round:
        time.sleep(_POLL_S)
        last_round, news = over(), observer.take()
        for received_ns, sent_ns, topic, data in arrivals + news:
            writer.add(topic, data, received_ns, sent_ns)
        arrivals = []
        cameras.check(news)
        if time.monotonic() > flush_s:
            flush_s = time.monotonic() + _FLUSH_S
            writer.flush()
            cameras.discover()
            for name in sorted(cameras.seen - announced):
                print(f"Taking the camera {name}.", flush=True)
            announced |= cameras.seen


def _stop_arm(observer: Observer) -> str:
    """Nobody should go on teaching, unaware that nothing is kept. Returns how the arm is."""
    from so106_ros import topics

    try:
        observer.patience_s = _PATIENCE_S
        observer.trigger(topics.STOP)
    except So106Error as error:
        return f"The arm is NOT STOPPED ({error})"
    return "The arm is stopped until `so106 resume`"


def run(args: argparse.Namespace) -> int:
    from so106_lab.recording.cameras import Cameras
    from so106_lab.recording.writer import RecordingWriter
    from so106_ros import topics
    from so106_ros.runtime.observer import Observer

    path = user_path(args.file)
    if path.is_file() and path.stat().st_size and not args.overwrite:
        raise So106Error(f"{path} exists: choose another name, or pass --overwrite")
    left_out = () if args.servo else (topics.SERVO_COMMAND, topics.SERVO_STATE)
    wanted = [t for t in topics.TOPICS if t.role != "internal" and t not in left_out]
    path.parent.mkdir(parents=True, exist_ok=True)
    open(path, "ab").close()  # Find out now if it cannot be written. It is replaced only later.
    with stop_requests() as requests, closing(Observer(args.namespace, wanted)) as observer:
        cameras = Cameras(observer, args.cameras)
        arrivals = _await_arm(observer, requests, patient=args.duration == math.inf)
        observer.caller(topics.STOP)
        cameras.discover()
        arrivals += _await_cameras(observer, cameras, requests)
        heard_s = time.monotonic()
        statuses = observer.watch(topics.CONTROLLER_STATUS)
        observer.meet_listeners(lambda: observer.status() if statuses else None)

        def over() -> bool:
            return bool(requests) or time.monotonic() - heard_s > args.duration

        try:
            with open(path, "wb") as file, closing(RecordingWriter(file, args.namespace)) as writer:
                print(f"Recording to {path}. Ctrl+C ends it.", flush=True)
                _write(observer, cameras, writer, arrivals, over)
        except BrokenPipeError:
            raise
        except (So106Error, OSError) as error:
            cause = (
                f"cannot write {path}: {error.strerror}" if isinstance(error, OSError) else error
            )
            raise So106Error(
                f"{cause}. {_stop_arm(observer)}, and {path} holds what came before"
            ) from None
    print(f"Wrote {writer.count} messages, {time.monotonic() - heard_s:.1f} s, to {path}.")
    return 0
