"""One servo's registers at one time, and which servo they say it is."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_core.robot import TICKS_PER_TURN, ServoModel
from so106_description.figures import load_figures

_FIRST_LIVE = reg.TORQUE_ENABLE.address
_LOW_VOLTAGE_V = 10.0  # A new 7.4 V STS3215 stores a limit of 8 V, and the 12 V one 14 V.


@cache
def known_models() -> tuple[ServoModel, ...]:
    return tuple(load_figures().servo_models.values())


def model_title(model: ServoModel) -> str:
    """A model's name for people: `STS3250`, `STS3215` or `7.4 V STS3215`."""
    nominal = next(known for known in known_models() if known.name == model.name)
    rating = f"{nominal.volts:g} V " if nominal.volts < _LOW_VOLTAGE_V else ""
    return rating + model.name.split("_")[0].upper()


def label(name: str, servo: int) -> str:
    return f"{name} (id {servo})"


@dataclass(frozen=True)
class Dump:
    """Index it with a `Register`."""

    id: int
    error: int
    table: bytes

    def __getitem__(self, register: reg.Register) -> int:
        return register.decode(self.table)

    @property
    def firmware(self) -> str:
        return f"{self[reg.FIRMWARE_MAJOR]}.{self[reg.FIRMWARE_MINOR]}"

    @property
    def volts(self) -> float:
        return self[reg.VOLTAGE] / 10

    @property
    def tick(self) -> int:
        """The position within one turn. Some servos count on past 4095."""
        return self[reg.POSITION] % TICKS_PER_TURN

    @property
    def limits(self) -> tuple[int, int]:
        """The ticks to which the servo clamps its goal."""
        return self[reg.MIN_POSITION], self[reg.MAX_POSITION] or reg.LAST_TICK

    @property
    def model(self) -> ServoModel | None:
        """Its nominal figures, if it is known. Both STS3215s have one model number."""
        low = self[reg.MAX_VOLTAGE] / 10 < _LOW_VOLTAGE_V
        same = (model for model in known_models() if model.model_number == self[reg.MODEL])
        return min(same, key=lambda model: (model.volts < _LOW_VOLTAGE_V) != low, default=None)

    @property
    def title(self) -> str:
        return model_title(self.model) if self.model else f"number {self[reg.MODEL]}"

    @property
    def low_voltage(self) -> bool:
        """Whether 12 V is too much for it."""
        return self[reg.MAX_VOLTAGE] / 10 < _LOW_VOLTAGE_V

    @property
    def seems_reversed(self) -> bool:
        """Whether just one of its drive and its feedback differs from a new servo's."""
        bits = self[reg.PHASE] & (reg.PHASE_REVERSED_DRIVE | reg.PHASE_REVERSED_FEEDBACK)
        return bits.bit_count() == 1


def read_dump(bus: Bus, servo: int) -> Dump | None:
    stored = bus.read_patiently(servo, 0, _FIRST_LIVE)
    live = stored and bus.read_patiently(servo, _FIRST_LIVE, reg.TEMPERATURE.end - _FIRST_LIVE)
    if not stored or not live:
        return None
    return Dump(servo, live.error, stored.data[:_FIRST_LIVE] + live.data)
