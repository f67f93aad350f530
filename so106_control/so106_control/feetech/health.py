"""Watches one servo's readings for faults, and for the signs that come before them."""

from __future__ import annotations

from collections import deque

from so106_control.feetech import registers as reg
from so106_control.feetech.dump import Dump, label
from so106_control.feetech.readings import Reading, Vitals
from so106_control.feetech.supply import Supply, over_voltage, supply_for
from so106_core.robot import GRIPPER

# Both must pass, so that a host which was merely paused does not blame the servos.
SILENT_AFTER_S = 0.25
SILENT_AFTER_CYCLES = 4
_VOLTAGE_ALARM_CYCLES = 5  # Braking lifts the supply for a moment.
_WARM_MARGIN_C = 15  # Below the servo's own cut-out.
_HOT_MARGIN_C = 7
_HIGH_SUPPLY_MARGIN_V = 0.5
_STRAIN_SHARE = 0.95  # Of the duty cap.
_STRAIN_AFTER_S = 0.5
_TURN_LOST_AFTER_S = 0.5  # Unseen for longer, a joint may have gone either way round.
_VOLTAGE = int(reg.Alarm.VOLTAGE)


class Health:
    """One servo's condition."""

    def __init__(self, name: str, dump: Dump, now_s: float, supply: Supply | None = None) -> None:
        self.name = name
        self.who = label(name, dump.id)
        self.vitals = Vitals(0.0, dump.volts, dump[reg.TEMPERATURE])
        self.hot = False  # From close to the cut-out until it is no longer even warm.
        self.alarms = 0
        self.strained = False  # It has been at its duty cap for a while.
        self.past_seam = False  # It was seen to cross its encoder's seam, and is not back.
        self._followed = True
        self._dump, self._supply = dump, supply or supply_for([dump])
        self._seen_s = now_s
        self._missed = 0
        self._voltage_alarms = 0
        self._temperatures: deque[int] = deque(maxlen=3)
        self._easy_s = now_s  # When it was last short of its duty cap.

    def update(self, reading: Reading | None) -> None:
        if reading is None:
            self._missed += 1
            return
        self._followed &= reading.time_s - self._seen_s < _TURN_LOST_AFTER_S
        self.past_seam = self._followed and not 0 <= reading.tick <= reg.LAST_TICK
        self._seen_s, self._missed = reading.time_s, 0
        self.alarms = reading.error & reg.ANY_ALARM
        self._voltage_alarms = self._voltage_alarms + 1 if self.alarms & _VOLTAGE else 0
        if reading.powered and self._voltage_alarms < _VOLTAGE_ALARM_CYCLES:
            self.alarms &= ~_VOLTAGE
        if reading.vitals is not None:
            self._take(reading.vitals, reading)

    def _take(self, vitals: Vitals, reading: Reading) -> None:
        self._temperatures.append(vitals.temperature_c)
        # The lower median, since lone bad samples occur.
        temperature = sorted(self._temperatures)[(len(self._temperatures) - 1) // 2]
        self.vitals = vitals._replace(temperature_c=temperature)
        if len(self._temperatures) > 1:
            margin = self._dump[reg.MAX_TEMPERATURE] - temperature
            self.hot = margin <= (_WARM_MARGIN_C if self.hot else _HOT_MARGIN_C)
        if 1000 * vitals.duty < _STRAIN_SHARE * reading.torque_limit:
            self._easy_s = reading.time_s
        self.strained = reading.time_s - self._easy_s > _STRAIN_AFTER_S

    @property
    def cut_out(self) -> bool:
        """Whether an alarm has cut its output, and its position can still be believed."""
        blind = self.alarms & int(reg.Alarm.ANGLE_SENSOR)
        return bool(self.alarms & self._dump[reg.UNLOAD_MASK]) and not blind

    def silent(self, now_s: float) -> bool:
        return self._missed >= SILENT_AFTER_CYCLES and now_s - self._seen_s > SILENT_AFTER_S

    def trip(self) -> str:
        """The servo's own alarms, with the cure. Empty if it has none."""
        if not self.alarms:
            return ""
        cause, cure = reg.describe_alarms(self.alarms)
        _, volts, temperature = self.vitals
        if over := over_voltage(self.who, self._dump, volts, self._supply):
            return over
        return f"{self.who} reports {cause}, at {volts:.1f} V and {temperature} °C: {cure}"

    def warnings(self) -> dict[str, str]:
        """What may soon become a fault, keyed by its kind."""
        _, volts, temperature = self.vitals
        cut_out, max_volts = self._dump[reg.MAX_TEMPERATURE], self._dump[reg.MAX_VOLTAGE] / 10
        found = {}
        if temperature >= cut_out - _WARM_MARGIN_C:
            found["hot" if self.hot else "warm"] = (
                f"{self.who} is at {temperature} °C and cuts out at {cut_out} °C: park the arm"
            )
        if volts < self._supply.low_v:
            found["low"] = f"{self.who} has {volts:.1f} V and may brown out: check the supply"
        elif max_volts - _HIGH_SUPPLY_MARGIN_V < volts <= max_volts:  # Beyond, it is a fault.
            found["high"] = f"{self.who} has {volts:.1f} V, near its limit: {self._supply.advice}"
        if self.strained and self.name != GRIPPER:  # A grip is a stall, and has its own cap.
            found["strain"] = f"{self.who} is pushing as hard as it may: unblock or unload it"
        return found
