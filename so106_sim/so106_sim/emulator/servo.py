"""One servo's firmware: what its registers do to its loop, and what they say of it."""

import math
from collections import deque

import numpy as np

from so106_core.interface.encoder import SERVO_DELAY_S
from so106_core.robot import TICK_RAD, TICKS_PER_TURN, Servo
from so106_sim.emulator import registers as reg
from so106_sim.emulator.mounting import Mounting
from so106_sim.emulator.packets import Instruction
from so106_sim.servos import DUTY, OFF, POSITION, SPEED, Servos

# How a firmware may differ from 3.10 in its turn count, which only the STS3215 has been tested for.
QUIRKS = (
    "ignores-reset",  # Instruction 0A does nothing, and gets no answer.
    "mute-reset",  # It acts, but gets no answer.
    "reset-keeps-torque",
    "hides-turns",  # Phase bit 4 does not show the count.
)
_BOOT_S = 0.8
_ROOM_C = 25.0
_COOLED_C = 5  # This far under its limit, the heat trip clears.
_HEATING_C_S = 3.75 / 60 / 0.4**2  # Measured by Robonine: 3.75 °C a minute at 40 % load.
_COOLING_S = 600.0  # A guess.
_NM_PER_AMP = 1.08
_AMPS_PER_COUNT = {777: 0.0065, 2825: 0.0123}  # By model number.
_TORQUE_ENABLE = reg.REGISTERS["torque_enable"].address
_GOAL = reg.REGISTERS["goal_position"].address
_GOAL_ONLY = range(_GOAL, _GOAL + 2)
_ACCELERATION = reg.REGISTERS["acceleration"].address


class EmulatedServo:
    """`live` is the control table now; `stored` is what the next power-up will find."""

    def __init__(
        self, name: str, servo: Servo, mounting: Mounting, loops: Servos, index: int
    ) -> None:
        self.name, self.model = name, servo.model.name
        self.volts, self.temperature_c = servo.model.volts, _ROOM_C
        self.quirks: set[str] = set()
        self.goal_clears_trips = False  # Firmware 3.10 does not do this.
        self.runaway = 0  # 1 or −1: with torque on it drives that way, whatever its goal.
        self.writes: deque[tuple[float, int, bytes]] = deque(maxlen=10_000)  # time, address, data
        self.stored = reg.new_table(self.model)
        settings = {"p": servo.p, "d": servo.d, "acceleration_cap": 254}
        settings |= reg.MAKER_SETTINGS.get(name, {})
        settings |= {"id": mounting.id, "homing_offset": mounting.homing_offset}
        settings |= {"min_position": mounting.limits[0], "max_position": mounting.limits[1]}
        for register, value in settings.items():
            reg.put(self.stored, register, value)
        self.live = bytearray(self.stored)

        self._loops, self._loop, self._index = loops, loops.table[index], index
        self._loop["direction"] = mounting.direction
        self._encoder_zero = mounting.zero_tick + mounting.homing_offset
        self._motor = servo.model
        self._goals: deque[tuple[float, float]] = deque()  # (when it acts, ticks)
        self._trips, self._over_current_s = 0, 0.0
        self.reboot(-math.inf)

    def get(self, register: str) -> int:
        """A live register, by its name in `registers.REGISTERS`."""
        self._refresh()
        return reg.get(self.live, register)

    def set(self, register: str, value: int) -> None:
        """Change a register from outside the bus, as if it had always been so."""
        reg.put(self.live, register, value)
        reg.put(self.stored, register, value)
        self._take_acceleration()
        self._configure()

    @property
    def turns(self) -> int:
        """How often the joint has crossed the seam since power-up. The loop counts them all."""
        return int(self._loop["ticks"] // TICKS_PER_TURN)

    @turns.setter
    def turns(self, turns: int) -> None:
        self._loops.sense()
        shift = TICKS_PER_TURN * (turns - self.turns)
        self._loop["zero"] += shift
        self._loop["target"] += shift
        self._loops.sense()

    @property
    def driving(self) -> bool:
        """Whether the motor is powered."""
        return bool(self._loop["drive"] != OFF)

    def hears(self, baud: int, now_s: float) -> bool:
        """Whether it is awake and listens at this rate."""
        return now_s >= self._awake_s and reg.BAUD_RATES[reg.get(self.live, "baud") & 7] == baud

    def errors(self) -> int:
        """The error byte."""
        live = self.live
        fed = reg.get(live, "min_voltage") <= self.volts * 10 <= reg.get(live, "max_voltage")
        overload = reg.OVERLOAD if self._loop["overloaded"] else 0
        return self._trips | overload | (0 if fed else reg.VOLTAGE)

    def reboot(self, now_s: float) -> None:
        """Restart, as after a brown-out: deaf for a while, limp, and with the stored settings."""
        self._awake_s = now_s + _BOOT_S
        self.live[:] = self.stored
        self.live[reg.RAM.start : reg.RAM.stop] = bytes(len(reg.RAM))
        reg.put(self.live, "lock", 1)
        reg.put(self.live, "torque_limit", reg.get(self.live, "max_torque"))
        self._held: tuple[int, bytes] | None = None
        self._offset: int | None = None
        self._mode = reg.get(self.live, "mode")
        self._written = range(0)  # The last write, until the next control tick.
        self._clear_trips()
        self._take_acceleration()
        self._configure()
        self.turns = 0

    def obey(self, instruction: int, parameters: bytes, now_s: float) -> bytes | None:
        """Carry out an instruction. Return the data of its reply, or None if it gets none."""
        if instruction == Instruction.PING:
            return b""
        if instruction == Instruction.READ:
            if len(parameters) != 2 or sum(parameters) > reg.TABLE_SIZE or parameters[1] > 250:
                return None
            self._refresh()
            return bytes(self.live[parameters[0] : sum(parameters)])
        if instruction in (Instruction.WRITE, Instruction.REG_WRITE):
            if len(parameters) < 2 or parameters[0] + len(parameters) - 1 > reg.TABLE_SIZE:
                return None
            if instruction == Instruction.WRITE:
                self._write(parameters[0], parameters[1:], now_s)
            else:
                self._held = (parameters[0], parameters[1:])
        elif instruction == Instruction.ACTION:
            if self._held:
                self._write(*self._held, now_s)
            self._held = None
        elif instruction == Instruction.REBOOT:
            self.reboot(now_s)
            return None
        elif instruction == Instruction.REZERO:
            self._rezero(int.from_bytes(parameters, "little") if parameters else 2048, now_s)
        elif instruction == Instruction.RESET_TURNS:
            if "ignores-reset" not in self.quirks:
                self._reset_turns(keep_torque="reset-keeps-torque" in self.quirks)
            if self.quirks & {"ignores-reset", "mute-reset"}:
                return None
        elif instruction == Instruction.RESTORE:  # All but the id.
            self._write(6, bytes(reg.new_table(self.model)[6 : reg.RAM.start]), now_s)
        elif instruction != Instruction.BACK_UP:
            return None
        return b"" if reg.get(self.live, "reply_level") else None

    def control_tick(self, now_s: float) -> None:
        """Act on the last write alone, and hand the loop each goal whose delay has passed."""
        if span := self._written:
            self._written = range(0)
            if _ACCELERATION in span:
                self._take_acceleration()
            if _GOAL in span or _GOAL + 1 in span:
                self._take_goal(now_s)
        while self._goals and self._goals[0][0] <= now_s:
            self._loop["goal"] = self._goals.popleft()[1]

    def watch(self, dt_s: float) -> None:
        """Warm up, and set and clear the trips."""
        live, loop = self.live, self._loop
        cooling = (self.temperature_c - _ROOM_C) / _COOLING_S
        self.temperature_c += (_HEATING_C_S * float(loop["duty"]) ** 2 - cooling) * dt_s
        if self.temperature_c > reg.get(live, "max_temperature"):
            self._trips |= reg.TEMPERATURE
        elif self.temperature_c < reg.get(live, "max_temperature") - _COOLED_C:
            self._trips &= ~reg.TEMPERATURE
        strained = self._current() > reg.get(live, "protection_current")
        self._over_current_s = self._over_current_s + dt_s if strained else 0.0
        if self._over_current_s > reg.get(live, "over_current_time") / 100:
            self._trips |= reg.CURRENT
            if reg.get(live, "unload_mask") & reg.CURRENT:
                live[_TORQUE_ENABLE] = 0
        elif not strained and live[_TORQUE_ENABLE] == 1:
            self._trips &= ~reg.CURRENT
        if abs(loop["demand"]) < loop["duty_after_overload"]:
            loop["overloaded"] = 0.0
        if (self._trips, self.volts, self.runaway) != self._configured_for:
            self._configure()

    def _write(self, address: int, data: bytes, now_s: float) -> None:
        self.writes.append((now_s, address, data))
        live, span = self.live, range(address, address + len(data))
        was_enabled, keep = live[_TORQUE_ENABLE], not reg.get(live, "lock")
        for at, byte in zip(span, data, strict=True):
            if at not in reg.READ_ONLY:
                live[at] = byte
                if keep and at not in reg.RAM:
                    self.stored[at] = byte
        if live[_TORQUE_ENABLE] == 128:
            live[_TORQUE_ENABLE] = was_enabled
            self._rezero(2048, now_s)
        if reg.get(live, "mode") != self._mode:
            self._reset_turns(keep_torque=False)
        self._written = span
        if span != _GOAL_ONLY:
            self._configure()

    def _take_goal(self, now_s: float) -> None:
        self.live[_TORQUE_ENABLE] = self.live[_TORQUE_ENABLE] or 1  # A goal turns torque on.
        tripped = self.goal_clears_trips and self.errors()
        if tripped:
            self._clear_trips()
        if self._loop["drive"] == POSITION:  # The wait for this tick was part of the delay.
            self._goals.append((now_s + SERVO_DELAY_S - 0.0015, self._goal_ticks()))
        if tripped or not self.driving:
            self._configure()

    def _take_acceleration(self) -> None:
        bounds = (reg.get(self.live, name) for name in ("acceleration", "acceleration_cap"))
        self._loop["max_acceleration"] = 100 * min(filter(None, bounds), default=0)  # 0: no bound.

    def _reset_turns(self, keep_torque: bool) -> None:
        self.turns = 0
        if not keep_torque:
            self.live[_TORQUE_ENABLE] = 0
        self._configure()

    def _goal_ticks(self) -> float:
        goal, low, high = (
            reg.get(self.live, name) for name in ("goal_position", "min_position", "max_position")
        )
        if reg.get(self.live, "mode") == 3:  # Step mode: a goal is a distance.
            return float(self._loop["target"]) + goal
        return goal if low == high == 0 else min(max(goal, low), high)

    def _rezero(self, reading: int, now_s: float) -> None:
        offset = self.get("position") + self.get("homing_offset") - reading
        table = bytearray(self.live)
        reg.put(table, "homing_offset", (offset + 2048) % TICKS_PER_TURN - 2048)
        address = reg.REGISTERS["homing_offset"].address
        self._write(address, bytes(table[address : address + 2]), now_s)
        self.turns = 0

    def _clear_trips(self) -> None:
        self._trips, self._over_current_s = 0, 0.0
        self._loop["overloaded"] = self._loop["strained_s"] = 0.0

    def _configure(self) -> None:
        """Set the loop from the registers."""
        loop, now = self._loop, {name: reg.get(self.live, name) for name in reg.REGISTERS}
        self._configured_for, self._mode = (self._trips, self.volts, self.runaway), now["mode"]
        if now["homing_offset"] != self._offset:  # The seam moves, and the count stays.
            turns, self._offset = self.turns, now["homing_offset"]
            loop["zero"] = self._encoder_zero - self._offset
            self.turns, loop["target"] = turns, loop["ticks"]

        speed = now["goal_speed"] * (1 if now["phase"] & reg.FINE_SPEED else 50)
        flat_out = speed == 0 and now["phase"] & reg.ZERO_IS_FULL_SPEED
        top_speed = self._motor.max_speed / TICK_RAD
        loop["max_speed"] = top_speed if flat_out else min(abs(speed), top_speed)
        for name in ("p", "d", "i", "dead_zone"):
            loop[name] = now[name]
        loop["start_duty"] = now["min_start_force"] % 256 / 1000  # Register 25 is not part of it.
        loop["max_duty"] = now["torque_limit"] / 1000
        loop["polarity"] = -1 if now["phase"] & reg.REVERSED_DRIVE else 1
        motor = self._motor.at_volts(self.volts)
        loop["full_duty_torque"], loop["stall_torque"] = motor.full_duty_torque, motor.stall_torque
        guarded = now["unload_mask"] & reg.OVERLOAD
        loop["overload_duty"] = now["overload_threshold"] / 100 if guarded else np.inf
        loop["overload_time_s"] = now["overload_time"] / 100
        loop["duty_after_overload"] = now["output_after_overload"] / 100

        cut_out = self.errors() & now["unload_mask"] & (reg.VOLTAGE | reg.TEMPERATURE)
        if not now["torque_enable"] or cut_out:
            loop["drive"], loop["overloaded"] = OFF, 0.0
        elif self.runaway:
            loop["drive"], loop["goal"] = DUTY, self.runaway
        elif now["torque_enable"] == 2:  # The windings are shorted: it only damps.
            loop["drive"], loop["goal"] = DUTY, 0.0
        elif now["mode"] == 1:
            loop["drive"], loop["goal"] = SPEED, speed
        elif now["mode"] == 2:
            loop["drive"], loop["goal"] = DUTY, now["goal_time"] / 1000
        elif loop["drive"] != POSITION:  # It sets off for whatever goal the register holds.
            self._loops.sense()
            loop["drive"], loop["goal"] = POSITION, self._goal_ticks()
        if loop["drive"] != POSITION:
            self._goals.clear()
        self._loops.sense()

    def _current(self) -> int:
        amps = abs(self._loops.torque(self._index)) / _NM_PER_AMP
        return round(amps / _AMPS_PER_COUNT[self._motor.model_number])

    def _refresh(self) -> None:
        """Bring the read-only registers up to date."""
        loop, live = self._loop, self.live
        speed = 50 * round(loop["speed"] / 50)
        shown = reg.get(live, "phase") & reg.MULTI_TURN and "hides-turns" not in self.quirks
        hidden = 0 if shown or self._mode == 3 else TICKS_PER_TURN * self.turns
        for name, value in (
            ("position", int(loop["ticks"]) - hidden),
            ("speed", speed if reg.get(live, "phase") & reg.FINE_SPEED else speed // 50),
            ("load", round(loop["duty"] * 1000)),
            ("voltage", round(self.volts * 10)),
            ("temperature", round(self.temperature_c)),
            ("reg_write_flag", self._held is not None),
            ("status", self.errors()),
            ("moving", speed != 0),
            ("target", round(loop["target"]) - hidden),
            ("current", self._current()),
        ):
            reg.put(live, name, value)
