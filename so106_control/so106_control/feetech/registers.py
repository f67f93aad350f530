"""The control table that the STS3215 and the STS3250 share, from Feetech's manual."""

from __future__ import annotations

from enum import IntFlag
from typing import NamedTuple


class Register(NamedTuple):
    """A little-endian value. Signed ones are sign and magnitude, not two's complement."""

    name: str
    address: int
    size: int = 1
    sign_bit: int = 0  # 0: unsigned

    @property
    def end(self) -> int:
        """The address just past it."""
        return self.address + self.size

    def encode(self, value: int) -> bytes:
        """Return the value's bytes. One that does not fit raises, so it never wraps."""
        bound = 1 << (self.sign_bit or 8 * self.size)
        if not (-bound if self.sign_bit else -1) < value < bound:
            raise ValueError(f"{value} does not fit the {self.name} register")
        return (bound - value if value < 0 else value).to_bytes(self.size, "little")

    def decode(self, block: bytes, start: int = 0) -> int:
        """Pick the value out of a block of registers that was read from address `start`."""
        place = self.address - start
        value = block[place] if self.size == 1 else block[place] | block[place + 1] << 8
        if self.sign_bit and value >> self.sign_bit & 1:
            return (1 << self.sign_bit) - value
        return value


# Stored. With LOCK at 1, a write acts at once and is lost at power-off.
FIRMWARE_MAJOR = Register("firmware major", 0)
FIRMWARE_MINOR = Register("firmware minor", 1)
MODEL = Register("model", 3, 2)
ID = Register("id", 5)
BAUD = Register("baud rate", 6)  # An index into BAUD_RATES.
RETURN_DELAY = Register("return delay", 7)
MIN_POSITION = Register("min position", 9, 2)
MAX_POSITION = Register("max position", 11, 2)
MAX_TEMPERATURE = Register("max temperature", 13)  # °C
MAX_VOLTAGE = Register("max voltage", 14)  # 0.1 V
MAX_TORQUE = Register("max torque", 16, 2)  # 0.1 % duty; TORQUE_LIMIT's value at power-up
PHASE = Register("phase", 18)
UNLOAD_MASK = Register("unload mask", 19)  # The alarms that cut the output.
P_GAIN = Register("P", 21)
D_GAIN = Register("D", 22)
I_GAIN = Register("I", 23)
START_FORCE = Register("start force", 24)  # 0.1 % duty, added to any output
DEAD_ZONE = Register("dead zone", 26)  # ticks
REVERSE_DEAD_ZONE = Register("reverse dead zone", 27)
PROTECTION_CURRENT = Register("protection current", 28, 2)  # CURRENT_STEP_A
ANGULAR_RESOLUTION = Register("angular resolution", 30)
HOMING_OFFSET = Register("homing offset", 31, 2, 11)  # position = (encoder − offset) mod 4096
MODE = Register("mode", 33)
OVERLOAD_THRESHOLD = Register("overload threshold", 36)  # % duty

# Lost at power-off.
TORQUE_ENABLE = Register("torque enable", 40)
ACCELERATION = Register("acceleration", 41)  # 0: ACCELERATION_CAP
GOAL = Register("goal position", 42, 2, 15)  # Writing it turns torque on.
GOAL_TIME = Register("goal time", 44, 2)
GOAL_SPEED = Register("goal speed", 46, 2, 15)
TORQUE_LIMIT = Register("torque limit", 48, 2)  # 0.1 % duty
LOCK = Register("lock", 55)

# Read-only.
POSITION = Register("position", 56, 2, 15)
LOAD = Register("load", 60, 2, 10)  # 0.1 % duty, not torque
VOLTAGE = Register("voltage", 62)  # 0.1 V
TEMPERATURE = Register("temperature", 63)  # °C

# Set at the factory. The manual calls it read-only, but LeRobot and the arm's maker write it.
# A new value reads back at once, but acts only when ACCELERATION is next written.
ACCELERATION_CAP = Register("acceleration cap", 85)  # 100 ticks/s²; 0: none

BAUD_RATES = (1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400)
MAX_ID = 253
LAST_TICK = 4095
MAX_OFFSET = 2047
CURRENT_STEP_A = 0.0065

PHASE_REVERSED_DRIVE = 0x01
PHASE_FINE_SPEED = 0x04  # Speeds count in ticks/s, not in fifties.
PHASE_ZERO_IS_FULL_SPEED = 0x08
PHASE_MULTI_TURN = 0x10  # The position shows the turns that the loop has counted.
PHASE_REVERSED_FEEDBACK = 0x80


class Alarm(IntFlag):
    """The error byte of a reply."""

    VOLTAGE = 0x01
    ANGLE_SENSOR = 0x02
    TEMPERATURE = 0x04
    CURRENT = 0x08
    OVERLOAD = 0x20


_RESET = "then support the arm and turn its torque, or its power, off and on"
_ALARMS = {
    Alarm.VOLTAGE: ("a voltage error", "check the supply and its cable"),
    Alarm.ANGLE_SENSOR: ("an angle sensor error", "replace the servo if it persists"),
    Alarm.TEMPERATURE: ("overheating", "let it cool"),
    Alarm.CURRENT: ("over-current", f"take the load off, {_RESET}"),
    Alarm.OVERLOAD: ("overload", f"take the load off, {_RESET}"),
}
ANY_ALARM = int(sum(_ALARMS))


def describe_alarms(error: int) -> tuple[str, str]:
    """Put an error byte into words: the cause, and the cure."""
    found = [words for alarm, words in _ALARMS.items() if error & alarm]
    cures = dict.fromkeys(cure for _, cure in found)
    return " and ".join(cause for cause, _ in found), ", and ".join(cures)
