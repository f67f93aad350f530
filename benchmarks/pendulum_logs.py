"""Logs of a real servo swinging a pendulum, in the JSON form that Rhoban's BAM and K-Scale write.

A log has `motor`, `kp`, `mass` [kg], `length` [m], `trajectory`, and `entries`, each with a
`timestamp`, `position`, `goal_position` and `torque_enable`. The pendulum hangs at 0 rad.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from so106_core.arrays import Array, floats
from so106_core.errors import So106Error
from so106_core.robot import GRAVITY_M_S2, Servo, ServoModel

STEP_S = 0.001
# The 12 V servos are fitted to K-Scale's logs with one of these gains and one of these masses.
FITTED_GAINS, FITTED_MASSES_KG = (8, 16, 32), (0.535, 0.969)

_KSCALE_ROD_KG = {0.10: 0.036, 0.15: 0.050}  # By length. Their logs leave it out.
_FALSE_READING_RAD = 0.3


class Log(NamedTuple):
    """`goal` and `powered` have a value for each step; `position` has one at each of `steps`."""

    servo: str  # A key of `Figures.servo_models`.
    trajectory: str
    volts: float
    p: int
    d: int
    mass_kg: float
    moment_nm: float  # Gravity's torque with the pendulum level.
    inertia_kg_m2: float  # About the pivot.
    goal: Array
    powered: Array
    steps: np.ndarray
    position: Array

    @property
    def fitted(self) -> bool:
        return self.p in FITTED_GAINS and self.mass_kg in FITTED_MASSES_KG

    @property
    def held_out(self) -> bool:
        """Whether the fit saw neither this gain nor this mass."""
        return self.p not in FITTED_GAINS and self.mass_kg not in FITTED_MASSES_KG

    def as_run(self, model: ServoModel) -> Servo:
        """A new servo of this model, with the log's supply and gains."""
        return Servo(
            1, model.at_volts(self.volts), self.p, self.d, model.start_force, model.dead_zone
        )


def read_log(path: Path) -> Log:
    log = json.loads(path.read_bytes())
    entries = [{"torque_enable": True, "input_volts": 0.0} | entry for entry in log["entries"]]
    times_s, position, goal, powered, volts = (
        floats([entry[key] for entry in entries])
        for key in ("timestamp", "position", "goal_position", "torque_enable", "input_volts")
    )
    times_s -= times_s[0]
    if not (np.isfinite([position, goal]).all() and 0.1 < times_s[-1] < 600):
        raise ValueError("it must last 0.1 to 600 s, and hold only finite positions")
    supply = float(np.median(volts)) or float(log["vin"])  # K-Scale's header is wrong.
    servo = "sts3250" if "3250" in log["motor"] else "sts3215" if supply > 9 else "sts3215_7v4"
    if servo[3:7] not in log["motor"]:
        raise ValueError(f"its motor is {log['motor']!r:.40}, not an STS3215 or an STS3250")
    mass, length = float(log["mass"]), float(log["length"])
    rod = log.get("arm_mass", log.get("arm-mass", _KSCALE_ROD_KG.get(length, 0.0) * ("ip" in log)))
    newest = times_s.searchsorted(np.arange(0.0, times_s[-1] + STEP_S, STEP_S), "right") - 1
    true = np.abs(position - median_filter(position, 5)) < _FALSE_READING_RAD
    return Log(
        *(servo, str(log.get("trajectory", "")), supply, round(log["kp"]), round(log.get("kd", 0))),
        mass_kg=mass,
        moment_nm=GRAVITY_M_S2 * length * (mass + rod / 2),
        inertia_kg_m2=length**2 * (mass + rod / 3),
        goal=goal[newest],
        powered=powered[newest],
        steps=(times_s[true] / STEP_S).astype(int),
        position=position[true],
    )


def read_logs(folder: Path, repeats: int) -> list[Log]:
    """Read the logs under a folder, keeping at most `repeats` of each experiment."""
    experiments: dict[tuple[object, ...], list[Log]] = {}
    for path in sorted(folder.rglob("*.json")):
        try:
            log = read_log(path)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            print(f"Skipping {path}, which is not a pendulum log: {cause}", file=sys.stderr)
            continue
        key = log.servo, log.trajectory, log.p, log.d, log.moment_nm
        experiments.setdefault(key, []).append(log)
    if not experiments:
        raise So106Error(f"there is no pendulum log (*.json) under {folder}")
    return [log for logs in experiments.values() for log in logs[:repeats]]
