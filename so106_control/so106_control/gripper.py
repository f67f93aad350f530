"""The gripper: one more joint, whose squeeze is capped, so that it can hold an object for good."""

import math

import numpy as np

from so106_control.reference.channel import Channel
from so106_control.reference.generator import ReferenceGenerator
from so106_control.reference.limits import pack_limits
from so106_control.reference.stream import StreamFollower
from so106_core.arrays import Array
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.robot import GRIPPER_RATES, TICK_RAD, Figures

_LEAD_M = 0.008  # The reference stays this close to the jaws, so it cannot wind up.
_STILL_M_S, _GRASP_AFTER_S = 0.004, 0.15
_EASE_S = 0.08


class GripperControl:
    """The opening's reference and law [m, N]. The gripper is the last of the joints."""

    def __init__(self, figures: Figures, dt_s: float) -> None:
        limits = pack_limits(figures.lower[-1:], figures.upper[-1:], GRIPPER_RATES)
        self.generator = ReferenceGenerator(limits, dt_s)
        self.channel = Channel(
            self.generator, StreamFollower(TICK_RAD / float(figures.gearing[-1]))
        )
        self._take_servo(figures)
        self._window = self.generator.window = np.zeros((2, 1))
        self._opening_m = self._speed = self._k = self._b = self._delay_s = self.commanded_s = 0.0
        assert figures.jaws is not None
        self._least_n, self._usual_n, self._most_n = figures.jaws.force
        self._max_force_n = self._force_n = self._usual_n
        self._error = self._error_rate = self._stalled_s = self._pressed_s = self.force_n = 0.0
        self._resting: tuple[float, float, float] | None = None  # Holds until the next reading.

    @property
    def state(self) -> str:
        """`grasped` when closing jaws have stalled on something; else `moving` or `holding`."""
        if self._stalled_s > _GRASP_AFTER_S:
            return "grasped" if self._error < 0.0 else "holding"
        return "moving" if self.channel.busy or self._stalled_s else "holding"

    def _take_servo(self, figures: Figures) -> None:
        servo, gearing = figures.servos[-1], float(figures.gearing[-1])
        self._kp, self._kd = servo.stiffness * gearing**2, servo.model.back_emf * gearing**2
        self._viscous = servo.model.viscous * gearing**2
        self._friction = servo.model.friction * gearing
        self._at_rest = servo.model.load_friction + servo.model.stiction
        self._mass = servo.model.armature * gearing**2

    def configure(self, figures: Figures, info: BackendInfo, rates: Array) -> None:
        """`rates` are the limits asked for. The servo may allow less."""
        self._take_servo(figures)
        self._k, self._b, self._delay_s = info.stiffness[-1], info.damping[-1], info.delay_s
        self._max_force_n = min(self._most_n, info.max_effort[-1])
        speed = min((rates[0], *info.max_velocity[-1:]))
        acceleration = min(rates[1], info.max_effort[-1] / self._mass)
        limits = pack_limits(info.lower[-1:], info.upper[-1:], (speed, acceleration, rates[2]))
        self.generator.set_limits(limits)

    def set_force(self, force_n: float) -> None:
        """Cap the squeeze; 0 means the default."""
        force_n = min(max(abs(force_n) or self._usual_n, self._least_n), self._max_force_n)
        self._force_n, self._pressed_s = force_n, self._pressed_s * (force_n >= self._force_n)

    def restart(self, state: ServoState, now_s: float) -> None:
        """Hold the measured opening, and any grip that the back end has kept meanwhile."""
        squeeze_n = min(-state.effort.item(-1), self._max_force_n)
        opening_m = state.position.item(-1)
        if squeeze_n > 1.3 * self._friction:
            opening_m = max(opening_m - squeeze_n / self._kp, 0.0)
        self.channel.halt()
        self.generator.restart(np.array([opening_m]), now_s)
        self._error = self._error_rate = self._stalled_s = 0.0

    def observe(self, state: ServoState, age_s: float, dt_s: float) -> None:
        opening, speed = state.position.item(-1), state.velocity.item(-1)
        (p,), (v,), (a,) = self.generator.state.tolist()
        self._error = p - age_s * (v - a * age_s / 2) - opening
        self._error_rate, self._opening_m, self._resting = v - a * age_s - speed, opening, None
        self._speed = speed
        self._window[0, 0], self._window[1, 0] = opening - _LEAD_M, opening + _LEAD_M
        pushing = abs(self._kp * self._error) > max(0.5 * self._force_n, 1.3 * self._friction)
        self._stalled_s = self._stalled_s + dt_s if pushing and abs(speed) < _STILL_M_S else 0.0
        self._pressed_s = min(self._pressed_s + dt_s, self._stalled_s)

    def keep_within(self, widest_m: float) -> bool:
        """After `observe`: open no further than this. Returns whether that holds the jaws back."""
        generator = self.generator
        self._window[1, 0] = min(self._window[1, 0], widest_m)
        held = generator.wanted[0] > widest_m + 1e-3 and generator.state[0, 0] > widest_m - 1e-3
        if held and generator.motion and generator.time_s > generator.motion.end_s:
            self.channel.halt()  # Or they would open by themselves once the arm has moved away.
        return bool(held)

    def command(self, out: Array) -> None:
        """Fill the last column of `out` with position, velocity and effort."""
        at_rest = self.generator.at_rest
        out[0, -1], out[1, -1], out[2, -1] = values = (at_rest and self._resting) or self._law()
        self._resting = values if at_rest else None

    def _law(self) -> tuple[float, float, float]:
        (p,), (v,), (a,) = self.generator.state.tolist()
        force_n = self._force_n
        # The gears lock in more than the motor gives, after an impact or a firmer grip. Easing
        # off for a moment lets go of all that is over the cap.
        if 0.0 < self._pressed_s < _EASE_S:
            force_n = max(force_n * (1 - self._at_rest) - self._friction, 1.0)
        reach = force_n / self._kp
        pull, rate, here = self._error, self._error_rate, p - self._error
        if abs(pull) > reach:  # Held back: the reference's motion must add nothing to the squeeze.
            pull, follow = math.copysign(reach, pull), max(2.0 - abs(pull) / reach, 0.0)
            # Jaws that merely lag still need the drive for the speed that they have, or back-EMF
            # would take all of the force, and they would crawl from then on.
            lost = (1.0 - follow) * (v - min(max(self._speed, min(v, 0.0)), max(v, 0.0)))
            rate, v, a = rate - lost, v - lost, follow * a
            here += (1.0 - follow) * (self._opening_m - here)
        forward = self._mass * a + self._viscous * v + self._friction * math.tanh(v / 0.002)
        self.force_n = forward + self._kp * pull
        share = self._k * (pull - v * self._delay_s) - (self._kd - self._b) * rate
        return here + pull, v, self.force_n - share
