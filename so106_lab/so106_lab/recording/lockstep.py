"""Recording an in-process stack, in the same form as `so106 record` gives for a running arm."""

from __future__ import annotations

from so106_core.interface.status import RefusalLog, Status
from so106_lab.recording.writer import RecordingWriter
from so106_lab.stack import STEP_S, Stack
from so106_ros import clock, topics
from so106_ros.topics import Topic
from so106_ros.wire.geometry import encode_pose, encode_vector
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.status import encode_status
from so106_ros.wire.text import encode_json

_OUTPUT_STEPS, _STATUS_STEPS = 10, 50


class StackRecorder:
    """Call `sample` after every step, and `add` for each target that is given to a core.

    Attributes:
        refusals: Record here what the controller refuses.
    """

    def __init__(self, stack: Stack, writer: RecordingWriter) -> None:
        self.refusals = RefusalLog()
        self._stack, self._writer = stack, writer
        self._schema: object = None
        self._headline: object = None

    def add(self, topic: Topic, data: bytes) -> None:
        now_ns = round(1e9 * clock.to_system(self._stack.now_s))
        self._writer.add(topic, data, now_ns, now_ns)

    def sample(self) -> None:
        stack, report = self._stack, self._stack.controller.report
        step, names = round(stack.now_s / STEP_S), stack.figures.names
        if step % _STATUS_STEPS == 0 or report.headline != self._headline:
            self._headline, status = report.headline, report.status()
            if report.schema() is not self._schema:
                self._schema = report.schema()
                self.add(topics.ACTION_SCHEMA, encode_json(report.schema()))
            status = Status(status.state, status.values | self.refusals.values(), status.results)
            self.add(topics.CONTROLLER_STATUS, encode_status(status, "controller"))
        if step % _OUTPUT_STEPS:
            return
        state = report.measured
        read_s, measured = state.time_s, (state.position, state.velocity, state.effort)
        time_s, position, velocity, _, effort = report.reference()
        self.add(topics.JOINT_STATES, encode_joints(read_s, names, *measured))
        self.add(topics.REFERENCE, encode_joints(time_s, names, position, velocity, effort))
        self.add(topics.CURRENT_POSE, encode_pose(read_s, report.tool_pose()))
        self.add(topics.EXTERNAL_WRENCH, encode_vector(read_s, report.external_wrench()))
        contact = stack.backend.plant.contact_wrench()
        self.add(topics.CONTACT_WRENCH, encode_vector(stack.now_s, contact))
