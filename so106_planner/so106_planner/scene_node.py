"""The scene node: checks `obstacles`, and latches the whole `scene` for every other node."""

from secrets import randbits

from so106_core.interface.status import Status
from so106_core.interface.tickets import Admission, Result, Ticket
from so106_description.scene_file import load_scene
from so106_planner.scene_store import SceneStore
from so106_ros import topics
from so106_ros.runtime.frames import Frames, broadcast
from so106_ros.runtime.loops import run_on_arrival
from so106_ros.runtime.node import Node, StatusPublisher
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.wire.markers import decode_edits, encode_scene, key_of

_PERIOD_S = 0.02  # Changes that come faster are sent together, to spare the controller.


def run(node: Node) -> None:
    declare_figures(node)
    path = node.params.text("scene", "", "A scene file or an example's name; empty for none")
    scene, frames = load_scene(path), Frames(node)
    store = SceneStore({key_of(obstacle.name): obstacle for obstacle in scene.fixed})
    frames.set_fixed(scene.frames)
    broadcast(node, scene.frames)
    send = node.publisher(topics.SCENE)
    status = StatusPublisher(node, topics.SCENE_STATUS)
    changed, sent_s = True, -_PERIOD_S
    admission, this_run = Admission(), randbits(31)

    def on_edits(data: bytes, now_s: float, ticket: Ticket) -> None:
        nonlocal changed
        changed |= store.apply(
            (action, key, obstacle and frames.obstacle(obstacle, now_s))
            for action, key, obstacle, _ in decode_edits(data)
        )
        admission.results.add(Result(ticket.id, "done"))  # An edit is never too old.

    def tick(now_s: float) -> None:
        nonlocal changed, sent_s
        if changed and now_s - sent_s >= _PERIOD_S:
            send(encode_scene(store.obstacles, this_run, scene.frames))
            changed, sent_s = False, now_s
        if status.due(now_s, len(store.obstacles)):
            results = tuple(admission.results)
            status.publish(Status("ready", {"obstacles": len(store.obstacles)}, results), now_s)

    node.command(admission, topics.OBSTACLES, on_edits, urgent=True)
    run_on_arrival(node, _PERIOD_S, tick)


def main() -> None:
    run_node("scene", run)


if __name__ == "__main__":
    main()
