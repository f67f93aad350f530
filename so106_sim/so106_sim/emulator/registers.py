"""The STS control table, and what new servos and the maker's arm hold in it."""

from typing import NamedTuple

TABLE_SIZE = 256
RAM = range(40, 80)  # The rest is kept over a power cycle.
READ_ONLY = frozenset((*range(5), *range(56, 80)))
BAUD_RATES = (1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400)

# Bits of the error byte, of `status` and of `unload_mask`.
VOLTAGE, TEMPERATURE, CURRENT, OVERLOAD = 0x01, 0x04, 0x08, 0x20
# Bits of `phase`.
REVERSED_DRIVE, FINE_SPEED, ZERO_IS_FULL_SPEED, MULTI_TURN = 0x01, 0x04, 0x08, 0x10


class Register(NamedTuple):
    address: int
    size: int = 1
    sign_bit: int = 0  # Values are sign and magnitude. 0: unsigned.


REGISTERS = {
    "firmware_major": Register(0),
    "firmware_minor": Register(1),
    "model": Register(3, 2),
    "id": Register(5),
    "baud": Register(6),
    "return_delay": Register(7),  # 2 µs
    "reply_level": Register(8),
    "min_position": Register(9, 2),
    "max_position": Register(11, 2),
    "max_temperature": Register(13),
    "max_voltage": Register(14),  # 0.1 V
    "min_voltage": Register(15),
    "max_torque": Register(16, 2),  # 0.1 % duty
    "phase": Register(18),
    "unload_mask": Register(19),
    "led_mask": Register(20),
    "p": Register(21),
    "d": Register(22),
    "i": Register(23),
    "min_start_force": Register(24, 2),
    "dead_zone": Register(26),
    "dead_zone_reverse": Register(27),
    "protection_current": Register(28, 2),
    "angular_resolution": Register(30),
    "homing_offset": Register(31, 2, 11),
    "mode": Register(33),
    "output_after_overload": Register(34),  # %
    "overload_time": Register(35),  # 10 ms
    "overload_threshold": Register(36),  # %
    "speed_p": Register(37),
    "over_current_time": Register(38),  # 10 ms
    "speed_i": Register(39),
    "torque_enable": Register(40),
    "acceleration": Register(41),  # 100 ticks/s²
    "goal_position": Register(42, 2, 15),
    "goal_time": Register(44, 2, 10),  # The duty, in mode 2.
    "goal_speed": Register(46, 2, 15),
    "torque_limit": Register(48, 2),  # 0.1 % duty
    "lock": Register(55),
    "position": Register(56, 2, 15),
    "speed": Register(58, 2, 15),
    "load": Register(60, 2, 10),  # 0.1 % duty
    "voltage": Register(62),
    "temperature": Register(63),
    "reg_write_flag": Register(64),
    "status": Register(65),
    "moving": Register(66),
    "target": Register(67, 2, 15),
    "current": Register(69, 2),
    "acceleration_cap": Register(85),  # 100 ticks/s²; 0: none
}

# As read from new servos with firmware 3.10: one value for both, or (STS3215, STS3250).
_NEW: dict[str, int | tuple[int, int]] = {
    "firmware_major": 3,
    "firmware_minor": 10,
    "model": (777, 2825),
    "id": 1,
    "reply_level": 1,
    "max_position": 4095,
    "max_temperature": (70, 80),
    "max_voltage": (140, 160),
    "min_voltage": (40, 60),
    "max_torque": 1000,
    "phase": 12,
    "unload_mask": (44, 45),
    "led_mask": (47, 45),
    "p": 32,
    "d": 32,
    "min_start_force": (16, 0),
    "dead_zone": (1, 0),
    "dead_zone_reverse": (1, 0),
    "protection_current": 310,
    "angular_resolution": 1,
    "homing_offset": (85, 0),
    "output_after_overload": 20,
    "overload_time": 200,
    "overload_threshold": 80,
    "speed_p": 10,
    "over_current_time": (200, 250),
    "speed_i": 200,
    "acceleration_cap": 50,  # The low byte of the 306 in huggingface/lerobot issue 673.
}

# What Solarian's software stores, where it is not the P and D that are in the figures.
_TURNING = {"d": 24, "dead_zone": 1, "dead_zone_reverse": 1}
_LIFTING = {
    "i": 3,
    "dead_zone": 0,
    "dead_zone_reverse": 0,
    "overload_threshold": 95,
    "overload_time": 254,
    "output_after_overload": 50,
}
MAKER_SETTINGS = {
    "shoulder_pan": _TURNING,
    "shoulder_lift": _LIFTING,
    "elbow_flex": _LIFTING,
    "wrist_flex": _LIFTING,
    "wrist_yaw": _TURNING,
    "gripper": {"i": 2},
}


def new_table(model: str) -> bytearray:
    """The table of a servo fresh from its box."""
    table = bytearray(TABLE_SIZE)
    for name, value in _NEW.items():
        put(table, name, value if isinstance(value, int) else value[model == "sts3250"])
    if model == "sts3215_7v4":  # Nothing else in the table tells it from the 12 V one.
        put(table, "max_voltage", 80)
    return table


def get(table: bytearray, name: str) -> int:
    """Decode a register."""
    address, size, sign_bit = REGISTERS[name]
    word = table[address] if size == 1 else table[address] | table[address + 1] << 8
    if not sign_bit:
        return word
    magnitude = word & ((1 << sign_bit) - 1)
    return -magnitude if word >> sign_bit & 1 else magnitude


def put(table: bytearray, name: str, value: int) -> None:
    """Encode a register. A value that does not fit saturates."""
    address, size, sign_bit = REGISTERS[name]
    if sign_bit:
        word = min(abs(value), (1 << sign_bit) - 1) | (value < 0) << sign_bit
    else:
        word = min(max(value, 0), 256**size - 1)
    table[address : address + size] = word.to_bytes(size, "little")
