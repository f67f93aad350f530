"""Whose fault it was: a policy's or teleoperation's, for what was asked, or the arm's."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from so106_core.arrays import Array
from so106_lab.report.run import Mask, Run
from so106_lab.report.timeline import MAX_GAP_S, Timeline, tool_error_m

HEADLINES = {
    "neither": "The arm did what was asked.",
    "policy": "The policy asked for something that could not be commanded.",
    "arm": "The arm did not do what it was commanded.",
    "both": "The policy asked for too much, and the arm fell short of what was commanded.",
    "teleoperation": "Teleoperation did not get the arm where the operator asked.",
}
_UNCOMPARED = (
    "The arm followed its reference, but nothing that was asked could be compared with it."
)
_EXCUSED = ("teleoperation holds the arm", "route/teleop", "teleop/", "browser")

SIDES = ("policy", "teleoperation", "arm")

_WINDOW_S = 1.0
_HELD_BACK_S = 0.5
_WALLS = ("table", "self", "obstacle", "joint_limit")
_GAVE_UP = ("unreachable", "blocked")


def errors_m(timeline: Timeline) -> dict[str, Array]:
    """The two gaps at the tool, at each sample; NaN where one is not judged."""
    asked, commanded, done = timeline.poses.values()
    tracking = np.where(timeline.stiff, tool_error_m(commanded, done), np.nan)
    return {"policy": tool_error_m(asked, commanded[timeline.answers]), "arm": tracking}


def seconds(times_s: Array, mask: Mask) -> float:
    """For how long the mask holds."""
    return float(np.minimum(np.diff(times_s), MAX_GAP_S) @ mask[:-1])


def worst_second(times_s: Array, errors: Array) -> tuple[float, slice]:
    """The highest rms over one second, and that second's samples."""
    width = min(max(round(_WINDOW_S / np.median(np.diff(times_s))), 1), len(times_s))
    power = uniform_filter1d(np.nan_to_num(errors) ** 2, width, mode="constant")
    middle = int(power.argmax())
    return max(float(power[middle]), 0.0) ** 0.5, slice(
        max(middle - width // 2, 0), middle + width // 2 + 1
    )


def _guards_in(run: Run, rows: slice) -> str:
    names = {name for phase in run.phases["controller"] for name in phase.guard.split(",")} - {""}
    return ", ".join(
        n for n in sorted(names) if run.during("controller", "guard", (n,))[rows].any()
    )


def _against_asker(run: Run, timeline: Timeline, tolerance_m: float, operator: bool) -> list[str]:
    """Judge a policy, or else an operator, by its own commands and while it had the arm."""
    times_s, reasons = timeline.times_s, []
    own = timeline.operated == operator
    # After a contact the reference is behind for a while, through no fault of whoever asked. So it
    # is when a guard waits for an arm that has strayed, or an operator has led it from a policy.
    waiting = run.during("controller", "guard", _WALLS) & (errors_m(timeline)["arm"] > tolerance_m)
    upset = run.during("controller", "guard", ("contact",)) | waiting | (~own & (not operator))
    upsets_s = np.maximum.accumulate(np.where(upset, times_s, -np.inf))
    theirs = own & (times_s > upsets_s + 2 * _WINDOW_S)
    worst_m, rows = worst_second(times_s, np.where(theirs, errors_m(timeline)["policy"], np.nan))
    if worst_m > tolerance_m:
        guards = _guards_in(run, rows)
        reasons.append(
            f"Near {times_s[rows].mean():.1f} s the reference was {1e3 * worst_m:.0f} mm from what "
            f"was asked" + (f", held back by: {guards}." if guards else ".")
        )
    targets = run.asked if operator else run.targets
    asking = theirs & (times_s >= (targets[0].arrival_s if targets else np.inf))
    held_s = seconds(times_s, asking & run.during("controller", "guard", _WALLS))
    if held_s > _HELD_BACK_S:
        reasons.append(f"A collision guard or a joint limit held the arm back for {held_s:.1f} s.")

    def owns(time_s: float) -> bool:
        return bool(own[min(times_s.searchsorted(time_s), len(times_s) - 1)])

    for node, name in (("teleop" if operator else "ik", "IK"), ("planner", "The planner")):
        # The first status may be the latched end of something from before the recording.
        phases = [p for p in run.phases[node][1:] if p.state in _GAVE_UP and owns(p.time_s)]
        if phases and seconds(times_s, theirs & run.during(node, "state", _GAVE_UP)) > _HELD_BACK_S:
            time_s, state, cause = phases[0].time_s, phases[0].state, phases[0].cause
            reasons.append(
                f"{name} said {state} at {time_s:.1f} s" + (f": {cause}." if cause else ".")
            )
    # A policy that an operator has shut out is refused, and has done nothing wrong.
    refusals = [
        r
        for r in run.refusals
        if not (operator or r.halted or r.node == "teleop" or any(e in r.cause for e in _EXCUSED))
        and owns(r.time_s)
    ]
    if refusals:
        count, first = sum(refusal.commands for refusal in refusals), refusals[0]
        reasons.append(f"Commands refused: {count}. At {first.time_s:.1f} s: {first.cause}")
    return reasons


def _against_arm(run: Run, timeline: Timeline, tolerance_m: float) -> tuple[list[str], str | None]:
    times_s, reasons, joint = timeline.times_s, [], None
    worst_m, rows = worst_second(times_s, errors_m(timeline)["arm"])
    touching = run.during("controller", "guard", ("contact",))
    if touching.any():
        reasons.append(
            f"At {times_s[touching][0]:.1f} s the contact limit held the arm back: it pressed on "
            "something that is not in the scene, or it is too weak for its load."
        )
    if worst_m > tolerance_m or touching.any():
        gaps = np.nan_to_num(timeline.joints["done"][rows] - timeline.joints["commanded"][rows])
        rms = np.sqrt((gaps**2).mean(axis=0))
        joint = run.figures.arm_names[int(rms.argmax())]
        reasons.append(
            f"Near {times_s[rows].mean():.1f} s the tool was {1e3 * worst_m:.0f} mm from the "
            f"reference. {joint} was furthest off, by {rms.max():.3f} rad: it may be weak, "
            "overloaded or blocked, or its model may be wrong."
        )
    for phase in run.phases["controller"]:
        if phase.state == "fault":
            reasons.append(f"A fault at {phase.time_s:.1f} s: {phase.cause}")
            break
    return reasons, joint


def judge(run: Run, timeline: Timeline, tolerance_m: float) -> dict[str, Any]:
    """Blame each side whose worst second passes the tolerance, or that a status speaks against."""
    policy, teleoperation = (_against_asker(run, timeline, tolerance_m, o) for o in (False, True))
    arm, joint = _against_arm(run, timeline, tolerance_m)
    blame = ("both" if arm else "policy") if policy else ("arm" if arm else "neither")
    summary = HEADLINES[blame]
    if teleoperation:
        alone = blame == "neither"
        summary = HEADLINES["teleoperation"] + ("" if alone else f" {summary}")
        blame = "teleoperation" if alone else blame
    compared = np.isfinite(errors_m(timeline)["policy"])
    unrecorded = seconds(timeline.times_s, timeline.operated) > _HELD_BACK_S and not run.asked
    if blame == "neither" and not compared.any():
        summary = _UNCOMPARED
    elif unrecorded:
        summary += " The recording lacks what the operator asked, so that part is not compared."
    if run.missing:
        time_s, name = run.missing[0]
        summary = (
            f"Commands that the arm accepted are missing from the recording: {len(run.missing)}, "
            f"the first on {name.partition('@')[0]} at {time_s:.1f} s. "
        ) + ("The rest shows no fault." if blame == "neither" else f"By the rest: {summary}")
    return {
        "blame": blame,
        "summary": summary,
        "policy": policy,
        "teleoperation": teleoperation,
        "arm": arm,
        "compared": bool(compared.any()) and not unrecorded,
        "joint": joint,
        "tolerance_m": tolerance_m,
    }
