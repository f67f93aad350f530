"""The `ik` node: Cartesian targets in, joint chunks out. It wakes when a target arrives."""

import sys

from so106_core.interface.tickets import Ticket
from so106_ik.motion.costs import ORIENTATION_COST, POSITION_COST
from so106_ik.tracker import IkCore
from so106_ros import topics
from so106_ros.runtime.loops import run_on_arrival
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.runtime.source import SourceLink
from so106_ros.wire.chunks import decode_pose_chunk
from so106_ros.wire.geometry import decode_pose, decode_vector

_COSTS = (0.0, sys.float_info.max)  # Only their ratios count.


def _declare_parameters(node: Node, core: IkCore) -> None:
    costs: dict[str, tuple[float, ...]] = {
        "position": (POSITION_COST,),
        "orientation": (ORIENTATION_COST,),
    }

    def set_cost(**changed: tuple[float, ...]) -> None:
        core.set_costs(**{**costs, **changed})
        costs.update(changed)

    node.params.numbers(
        "position_cost",
        POSITION_COST,
        3,
        "Cost of an error along each of the tool's axes [1/m]. 0 leaves it free",
        _COSTS,
        lambda cost: set_cost(position=cost),
    )
    node.params.numbers(
        "orientation_cost",
        ORIENTATION_COST,
        3,
        "Cost of an error about each of the tool's axes [1/rad]. 0 leaves it free",
        _COSTS,
        lambda cost: set_cost(orientation=cost),
    )
    node.params.flag(
        "anticipate",
        core.anticipate,
        "Run ahead of streamed poses: less lag, but an overshoot when they stop suddenly",
        lambda on: setattr(core, "anticipate", on),
    )
    node.params.flag(
        "detour",
        core.detour,
        "Reach a single pose through joint space where the straight line cannot be followed",
        lambda on: setattr(core, "detour", on),
    )


def run(node: Node) -> None:
    core = IkCore(declare_figures(node))
    _declare_parameters(node, core)
    core.warm_up()
    link = SourceLink(node, core, topics.ROUTE_IK, topics.IK_STATUS)

    def on_pose(data: bytes, now_s: float, ticket: Ticket) -> None:
        given, view = decode_pose(data, now_s, None), link.view(now_s)
        core.set_pose(link.frames.target(given), now_s, view, given.stamp_s, ticket)

    def on_delta(data: bytes, now_s: float, ticket: Ticket) -> None:
        stamp_s, frame, step = link.frames.directed(decode_pose(data, now_s, None))
        core.set_delta(step, now_s, link.view(now_s), frame, stamp_s, ticket)

    def on_twist(data: bytes, now_s: float, ticket: Ticket) -> None:
        stamp_s, frame, twist = link.frames.directed(decode_vector(data, now_s, None))
        core.set_twist(twist, now_s, link.view(now_s), frame, stamp_s, ticket)

    def on_chunk(data: bytes, now_s: float, ticket: Ticket) -> None:
        stamp_s, times_s, poses, frame, paced = decode_pose_chunk(data, now_s)
        poses = link.frames.pose(frame, stamp_s) @ poses
        core.set_pose_chunk(times_s, poses, now_s, link.view(now_s), stamp_s, ticket, paced=paced)

    node.command(core.admission, topics.TARGET_POSE, on_pose, urgent=True)
    node.command(core.admission, topics.TARGET_DELTA, on_delta, urgent=True)
    node.command(core.admission, topics.TARGET_TWIST, on_twist, urgent=True)
    node.command(core.admission, topics.POSE_TRAJECTORY, on_chunk, urgent=True)
    run_on_arrival(node, core.period_s, link.tick)


def main() -> None:
    run_node("ik", run)


if __name__ == "__main__":
    main()
