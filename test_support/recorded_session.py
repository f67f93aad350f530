"""An in-process stack that is recorded, for the tests of recording, replay and reports."""

from argparse import ArgumentParser
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
from rclpy.serialization import deserialize_message, serialize_message

from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.recording.lockstep import StackRecorder
from so106_lab.recording.writer import RecordingWriter
from so106_lab.stack import Stack
from so106_ros import topics
from so106_ros.wire.chunks import decode_chunk, encode_chunk, encode_pose_chunk
from so106_ros.wire.geometry import decode_pose, decode_vector, encode_pose
from so106_ros.wire.joints import decode_joints, encode_joints
from so106_ros.wire.tickets import read_ticket
from so106_sim.backend import PlantSettings

FIGURES = load_figures()
HOME, NAMES = FIGURES.poses["home"], FIGURES.arm_names
MARKUP = "<img src=x onerror=alert(1)>"


class Session:
    """Sends targets to a stack, and records them."""

    def __init__(self, writer, plant):
        self.stack, self.writer = Stack(scene=Scene(start=tuple(HOME)), plant=plant), writer
        self.recorder = StackRecorder(self.stack, writer)
        self.run(0.5)

    def run(self, seconds):
        self.stack.run(seconds, self.recorder.sample)
        self.writer.flush()

    def joints(self, q, names=NAMES):
        now_s, data = self.stack.now_s, encode_joints(self.stack.now_s, names, q)
        self.recorder.add(topics.TARGET_JOINT, data)
        try:
            self.stack.controller.target_joint(decode_joints(data, now_s), now_s)
        except Refusal as refusal:
            self.recorder.refusals.record(f"target_joint: {refusal}")

    def follow(self, path, how, seconds=3.0):
        """Send `path(t)` by one of the interfaces, then let the arm come to rest."""
        stack, fk, times = self.stack, Kinematics().fk, np.arange(1, 16) / 30
        period_s = 0.2 if how.endswith("chunks") else 0.04
        for t in np.arange(0.0, seconds + period_s / 2, period_s):
            rows = np.array([path(min(t + ahead, seconds)) for ahead in times])
            if how == "joints":
                self.joints(path(t))
            elif how == "poses":
                self.recorder.add(topics.TARGET_POSE, encode_pose(stack.now_s, fk(path(t))))
                with suppress(Refusal):  # As after a fault.
                    stack.send_pose(fk(path(t)))
            elif how == "chunks":
                chunk = Chunk(stack.now_s, NAMES, times, rows)
                self.recorder.add(topics.JOINT_TRAJECTORY, encode_chunk(chunk))
                with suppress(Refusal):
                    stack.controller.chunk(chunk, stack.now_s)
            else:
                poses = np.array([fk(row) for row in rows])
                self.recorder.add(
                    topics.POSE_TRAJECTORY, encode_pose_chunk(stack.now_s, times, poses)
                )
                stack.ik.set_pose_chunk(times, poses, stack.now_s, stack.view())
            self.run(period_s)
        self.run(1.5)


@contextmanager
def session(path, namespace="", **plant):
    with open(path, "wb") as file, closing(RecordingWriter(file, namespace)) as writer:
        yield Session(writer, PlantSettings(**plant))


def sway(amplitudes, hz=1 / 3):
    return lambda t: HOME + np.array(amplitudes) * np.sin(np.pi * hz * t) ** 2


GOOD = sway([0.6, 0.25, -0.45, -0.3, 0.4, 0.5])


def call(module, *arguments):
    parser = ArgumentParser()
    module.add_arguments(parser)
    assert module.run(parser.parse_args(map(str, arguments))) == 0


def deliver(stack, topic, data):
    """Give the controller or IK a message, as its node does."""
    core, now_s = stack.controller, stack.now_s
    data = data if isinstance(data, bytes) else serialize_message(data)
    ticket = read_ticket(core.admission, topic, data, now_s, now_s)
    with suppress(Refusal):
        if topic is topics.JOINT_TRAJECTORY:
            core.chunk(replace(decode_chunk(data, now_s), ticket=ticket), now_s)
        elif topic is topics.TARGET_JOINT:
            core.target_joint(decode_joints(data, now_s), now_s, ticket)
        elif topic is topics.TARGET_POSE:
            stack.ik.set_pose(decode_pose(data, now_s).value, now_s, stack.view(), ticket=ticket)
        elif topic is topics.TARGET_WRENCH:
            core.target_wrench(decode_vector(data, now_s).value, "", now_s, now_s)
        else:
            core.target_stiffness(np.array(deserialize_message(data, topic.type).data))


def record_eventful(folder):
    """A stream, a refusal, a stop with targets that it refuses, and a change of mode."""
    path = folder / f"{MARKUP}.mcap"
    with session(path, "left") as running:
        controller = running.stack.controller
        running.follow(GOOD, "joints")
        running.joints([0.0], [MARKUP])
        running.run(0.2)
        controller.stop(running.stack.now_s)
        running.run(0.1)
        running.joints(HOME + 0.5)
        running.run(0.9)
        controller.resume(running.stack.now_s)
        controller.configure(running.stack.now_s, mode="impedance")
        running.run(0.3)
    return path
