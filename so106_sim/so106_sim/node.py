"""The sim node: the simulated back end on ROS, at 1 kHz by the wall clock."""

from contextlib import ExitStack, closing
from itertools import count

from so106_core.errors import Refusal
from so106_core.interface.status import StatusValue
from so106_core.robot import Figures
from so106_description.scene_file import load_scene
from so106_ros import topics
from so106_ros.runtime.backend import BackendLink
from so106_ros.runtime.loops import run_paced
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.runtime.watch import watch_scene
from so106_ros.wire.geometry import encode_vector
from so106_ros.wire.joints import encode_full
from so106_ros.wire.markers import decode_edits, encode_objects
from so106_ros.wire.status import ERROR, OK, WARN, Report
from so106_sim.backend import SimBackend
from so106_sim.cameras.feed import Feed
from so106_sim.pacing import Pacer
from so106_sim.randomisation import load_randomisation
from so106_sim.viewer import Viewer

_TRUTH_PERIOD_S = 0.01
_FRAME_PERIOD_S = 1 / 40
_OBJECTS_PERIOD_S = 0.05
_CAMERAS_PERIOD_S = 0.002


class _GroundTruth:
    """Publishes the plant's true state at 100 Hz."""

    def __init__(self, node: Node, figures: Figures, backend: SimBackend) -> None:
        self._names, self._backend = figures.names, backend
        self._joints = node.publisher(topics.TRUE_JOINT_STATES)
        self._wrench = node.publisher(topics.CONTACT_WRENCH)
        self._slot = 0
        self._objects, self._shown = node.publisher(topics.SIM_OBJECTS), b""
        node.every(_OBJECTS_PERIOD_S, self._publish_objects)

    def _publish_objects(self, _: float) -> None:
        plant = self._backend.plant
        objects = plant.loose_objects()
        data = encode_objects(objects, plant.grasped() if objects else set())
        if data != self._shown:
            self._shown = data
            self._objects(data)

    def publish_if_due(self, time_s: float) -> None:
        slot, plant = int(time_s / _TRUTH_PERIOD_S), self._backend.plant
        if slot != self._slot:
            self._slot = slot
            joints = plant.position, plant.velocity, plant.effort
            self._joints(encode_full(time_s, self._names, joints))
            self._wrench(encode_vector(time_s, plant.contact_wrench()))


def _report(backend: SimBackend, pacer: Pacer, actuator: str) -> Report:
    info = backend.info
    values: dict[str, StatusValue] = {
        "actuator": actuator,
        "rate_hz": info.rate_hz,
        "delay_s": info.delay_s,
        "torque_on": info.torque_on,
        "commands_arriving": pacer.time_s is not None and not backend.gate.holding(pacer.time_s),
        "caught_up_s": pacer.caught_up_s,
        "skipped_s": pacer.skipped_s,
    }
    if info.fault:
        return Report("bus", ERROR, info.fault, values)
    if not info.torque_on:
        return Report("bus", WARN, "torque is off", values)
    return Report("bus", OK, f"{info.rate_hz:.0f} Hz, simulated", values)


def _serve_objects(node: Node, backend: SimBackend) -> None:
    def place(data: bytes, _: float) -> None:
        objects = [edit.obstacle for edit in decode_edits(data)]
        if not all(objects):
            raise Refusal("loose objects can only be moved: give each marker the action ADD")
        backend.plant.place(list(filter(None, objects)))

    def reset(*_: object) -> str:
        backend.plant.place()
        return "the loose objects are back at the start"

    node.subscribe(topics.SIM_PLACE, place)
    node.serve(topics.SIM_RESET_OBJECTS, reset)


def _serve_cameras(node: Node, feed: Feed, backend: SimBackend, pacer: Pacer) -> None:
    def serve(now_s: float) -> None:
        if not feed.fault:
            feed.serve(pacer.time_s or now_s, backend.plant)
            if feed.fault:
                node.log.warning(f"No pictures will come: {feed.fault}")

    node.every(_CAMERAS_PERIOD_S, serve)
    node.diagnose(lambda: [Report("cameras", WARN if feed.fault else OK, feed.fault or "on", {})])


def _run(node: Node) -> None:
    figures, text = declare_figures(node), node.params.text
    scene = load_scene(text("scene", "", "A scene file, or an example's name"), quiet=True)
    actuator = text("actuator", "servo", "servo (Feetech STS) or ideal (torque motors)")
    plants = load_randomisation(text("randomisation", "", "A file of ranges to draw plants from"))
    shown = node.params.flag("viewer", False, "Open MuJoCo's window")

    draws = count()
    backend = SimBackend(figures, scene, actuator, plants.draw(next(draws), figures))
    pacer, truth = Pacer(backend), _GroundTruth(node, figures, backend)
    link = BackendLink(node, figures.names, pacer.offer, backend.set_torque)

    def reset(_: object, now_s: float) -> str:
        backend.reset(now_s, plants.draw(next(draws), figures) if plants.ranges else None)
        return "the arm is back at the start"

    def tick(now_s: float) -> None:
        state = pacer.advance(now_s)
        link.publish(backend.info, state)
        truth.publish_if_due(pacer.time_s or now_s)

    node.serve(topics.SIM_RESET, reset)
    _serve_objects(node, backend)
    watch_scene(node, lambda obstacles, _: backend.set_obstacles(obstacles))
    node.diagnose(lambda: [_report(backend, pacer, actuator)])
    with ExitStack() as stack:
        if scene.cameras:
            feed = stack.enter_context(closing(Feed(node.get_namespace(), figures, scene)))
            _serve_cameras(node, feed, backend, pacer)
        if shown:
            viewer = stack.enter_context(closing(Viewer(figures, scene)))
            node.every(_FRAME_PERIOD_S, lambda _: viewer.show(backend.plant))
        run_paced(node, backend.dt_s, tick)


def main() -> None:
    run_node("sim", _run)


if __name__ == "__main__":
    main()
