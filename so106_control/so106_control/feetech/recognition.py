"""Which of the built-in arms is on the bus, by the ids and the models of its servos."""

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import PATIENT_WAITS_S, Bus
from so106_control.feetech.dump import read_dump
from so106_core.robot import Figures
from so106_description.figures import load_figures
from so106_description.robot_file import ROBOTS


def title(figures: Figures) -> str:
    """A built-in arm's name for people, such as SO-101."""
    return f"SO-{figures.robot.removeprefix('so')}"


def other_arm(bus: Bus, figures: Figures) -> Figures | None:
    """Return the built-in arm that the servos fit, if its joints are not those of `figures`.

    An arm fits if exactly its ids answer, and it is built with each model that is there.
    """
    arms = [load_figures(robot=robot) for robot in ROBOTS]
    ids = sorted({servo.id for arm in arms for servo in arm.servos})
    heard = (i for i in ids if any(bus.read(i, 0, 1, wait_s) for wait_s in PATIENT_WAITS_S[:2]))
    found = {i: dump[reg.MODEL] for i in heard if (dump := read_dump(bus, i))}

    def fits(arm: Figures) -> bool:
        models = {servo.model.model_number for servo in arm.servos}
        return {servo.id for servo in arm.servos} == set(found) and set(found.values()) <= models

    others = (arm for arm in arms if arm.arm_names != figures.arm_names)
    return None if fits(figures) else next(filter(fits, others), None)
