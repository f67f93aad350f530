"""The bus and the arm behind it. No clock: bytes and a time go in, and bytes come out when due."""

import heapq
import math
import random
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from so106_core.errors import Refusal
from so106_core.robot import GRIPPER, Figures
from so106_core.scene import Scene
from so106_sim.emulator import registers as reg
from so106_sim.emulator.mounting import Mounting, centred
from so106_sim.emulator.packets import BROADCAST, Instruction, Request, reply, take_request
from so106_sim.emulator.servo import EmulatedServo
from so106_sim.plant import Plant
from so106_sim.servos import Servos
from so106_sim.settings import PlantSettings

DEFAULT_BAUD = reg.BAUD_RATES[0]
MAX_VOLTS = 25
_STEP_S = 0.001
_WATCH_STEPS = 20
_HAND_STEPS = 4
_BITS_PER_BYTE = 10
_PACKET_TIMEOUT_S = 0.02  # A request that stops short is forgotten after this.
_EMPTY, _NOMINAL = Scene(), PlantSettings()


@dataclass
class Faults:
    """What goes wrong on the wire. Change it at any time."""

    loss: float = 0.0  # The share of replies that are lost.
    noise: float = 0.0  # The share that arrive with a bit flipped.
    mixed: float = 0.0  # The share that are spoilt in a sync read of both servo models.
    corrupt_next: int = 0  # This many replies get a bad checksum.
    late_next: int = 0  # This many arrive `late_s` late.
    late_s: float = 0.015
    ignore_next: int = 0  # This many requests go unheard.
    silent: set[int] = field(default_factory=set)  # Ids that neither hear nor answer.
    # In a sync read, how long the ids after a silent one wait. Infinity: they never answer.
    wait_for_silent_s: float = 0.0
    echo: bool = False  # The adapter hands back all that the host sends.


class Emulator:
    """Servos on one wire behind a USB adapter. Its time starts at 0.

    At first a hand holds the limp arm at the scene's start. It lets go of each joint as that
    joint's motor is powered.
    """

    def __init__(
        self,
        figures: Figures,
        mountings: Mapping[str, Mounting] | None = None,
        *,
        scene: Scene = _EMPTY,
        plant: PlantSettings = _NOMINAL,
        usb_delay_s: float = 0.001,
        seed: int = 0,
        volts: float | None = None,
    ) -> None:
        """Only joints in `mountings` have a servo on the bus. `usb_delay_s` is out and back.

        The supply is `volts`, or else what the servo with the lowest rating is made for.
        """
        self.mountings = dict(centred(figures) if mountings is None else mountings)
        if unknown := sorted(set(self.mountings) - set(figures.names)):
            raise Refusal(f"unknown joint {unknown[0]!r}: choose from {', '.join(figures.names)}")
        if not 0 <= usb_delay_s <= 1:
            raise Refusal(f"the USB delay is {usb_delay_s} s: give 0 to 1 s")
        self.volts = min(servo.model.volts for servo in figures.servos) if volts is None else volts
        if not 0 <= self.volts <= MAX_VOLTS:
            raise Refusal(f"the supply is {volts} V: give 0 to {MAX_VOLTS} V")
        gripper = self.mountings.get(GRIPPER)
        if figures.jaws and gripper and gripper.travel_rad:
            figures = replace(figures, jaws=figures.jaws.with_travel(gripper.travel_rad))
        self.plant = Plant(figures, scene, plant, _STEP_S)
        self._loops = Servos(self.plant)
        true = self.plant.figures.servos
        self.servos = {
            name: EmulatedServo(name, true[i], self.mountings[name], self._loops, i)
            for i, name in enumerate(figures.names)
            if name in self.mountings
        }
        for servo in self.servos.values():
            servo.volts = self.volts
        self.faults, self.usb_delay_s, self.now_s = Faults(), usb_delay_s, 0.0
        self._random = random.Random(seed)
        self._steps = 0
        self._buffer = bytearray()
        self._heard_s = self._wire_free_s = 0.0
        self._requests: deque[tuple[float, Request, int]] = deque()  # (when it ends, it, baud)
        self._replies: list[tuple[float, bytes]] = []  # A heap, by when the host has them.
        self._path: Callable[[float], ArrayLike] | None = None
        self._propped = self.plant.position
        self.plant.hold(self._propped)

    def write(self, data: bytes, now_s: float, baud: int = DEFAULT_BAUD) -> None:
        """The host sends bytes."""
        self.advance(now_s)
        start_s = max(now_s + self.usb_delay_s / 2, self._wire_free_s)
        if start_s - self._heard_s > _PACKET_TIMEOUT_S:
            self._buffer.clear()
        byte_s = _BITS_PER_BYTE / baud
        self._heard_s = self._wire_free_s = start_s + len(data) * byte_s
        self._buffer += data
        if self.faults.echo:
            heapq.heappush(self._replies, (self._heard_s + self.usb_delay_s / 2, bytes(data)))
        while request := take_request(self._buffer):
            self._requests.append((self._heard_s - len(self._buffer) * byte_s, request, baud))

    def read(self, now_s: float) -> bytes:
        """Take the bytes that have reached the host by `now_s`."""
        self.advance(now_s)
        data = b""
        while self._replies and self._replies[0][0] <= now_s:
            data += heapq.heappop(self._replies)[1]
        return data

    @property
    def next_event_s(self) -> float:
        """When a request next ends or a reply next arrives; infinity if the bus is idle."""
        request_s = self._requests[0][0] if self._requests else math.inf
        return min(request_s, self._replies[0][0]) if self._replies else request_s

    def advance(self, now_s: float) -> None:
        """Run the servos and the physics up to `now_s`."""
        while self._requests and self._requests[0][0] <= now_s:
            end_s, request, baud = self._requests.popleft()
            self._run_until(end_s)
            self._serve(request, baud, end_s)
        self._run_until(now_s)

    def hold(self, position: ArrayLike | None) -> None:
        """Move the arm by hand and keep it there, powered or not; see `Plant.hold`."""
        self.plant.hold(position)
        self._propped[:], self._path = np.nan, None

    def guide(self, path: Callable[[float], ArrayLike]) -> None:
        """Move the arm by hand along `path(seconds from now)`, until the next `hold`."""
        began_s = self.now_s
        self._propped[:], self._path = np.nan, lambda now_s: path(now_s - began_s)

    def _run_until(self, now_s: float) -> None:
        while (step_s := (self._steps + 1) * _STEP_S) <= now_s:
            self._steps += 1
            if self._path and self._steps % _HAND_STEPS == 0:
                self.plant.hold(self._path(step_s))
            for servo in self.servos.values():
                servo.control_tick(step_s)
                if self._steps % _WATCH_STEPS == 0:
                    servo.watch(_WATCH_STEPS * _STEP_S)
            self._loops.step()
            if self._steps % _WATCH_STEPS == 0:
                self._let_go()
        self.now_s = max(self.now_s, now_s)

    def _let_go(self) -> None:
        for i, name in enumerate(self.plant.figures.names):
            servo = self.servos.get(name)
            if servo and not math.isnan(self._propped[i]) and servo.driving:
                self._propped[i] = np.nan
                self.plant.hold(self._propped)

    def _serve(self, request: Request, baud: int, now_s: float) -> None:
        if self.faults.ignore_next > 0:
            self.faults.ignore_next -= 1
            return
        by_id: dict[int, list[EmulatedServo]] = {}
        for servo in self.servos.values():
            servo_id = reg.get(servo.live, "id")
            if servo.hears(baud, now_s) and servo_id not in self.faults.silent:
                by_id.setdefault(servo_id, []).append(servo)

        target, instruction, parameters = request
        if instruction == Instruction.SYNC_WRITE:
            entry = parameters[1] + 1 if len(parameters) > 2 else 0
            if target == BROADCAST and entry and (len(parameters) - 2) % entry == 0:
                for at in range(2, len(parameters), entry):
                    data = parameters[:1] + parameters[at + 1 : at + entry]
                    for servo in by_id.get(parameters[at], ()):
                        servo.obey(Instruction.WRITE, data, now_s)
        elif instruction == Instruction.SYNC_READ:
            ids = parameters[2:] if target == BROADCAST else b""
            mixed = (
                len({reg.get(servo.live, "model") for i in ids for servo in by_id.get(i, ())}) > 1
            )
            free_s = now_s
            for i in ids:
                if i in by_id:
                    asked = Request(i, Instruction.READ, parameters[:2])
                    free_s = self._answer(by_id[i], asked, baud, free_s, mixed)
                elif (free_s := free_s + self.faults.wait_for_silent_s) == math.inf:
                    break
        elif target != BROADCAST:
            self._answer(by_id.get(target, []), request, baud, now_s)
        else:
            free_s = now_s
            for i, servos in sorted(by_id.items()):
                if instruction == Instruction.PING:
                    free_s = self._answer(servos, request._replace(id=i), baud, free_s)
                else:
                    for servo in servos:
                        servo.obey(instruction, parameters, now_s)

    def _answer(
        self,
        servos: list[EmulatedServo],
        request: Request,
        baud: int,
        start_s: float,
        mixed: bool = False,
    ) -> float:
        """Let the servos with one id obey and reply. Return when the wire is free again."""
        answers = [servo.obey(request.instruction, request.parameters, start_s) for servo in servos]
        if not answers or answers[0] is None:
            return start_s
        packet = bytearray(reply(request.id, servos[0].errors(), answers[0]))
        start_s += 2e-6 * reg.get(servos[0].live, "return_delay")
        end_s = start_s + len(packet) * _BITS_PER_BYTE / baud
        self._wire_free_s = max(self._wire_free_s, end_s)

        faults, chance, due_s = self.faults, self._random.random, end_s + self.usb_delay_s / 2
        if chance() < faults.loss:
            return end_s
        if len(servos) > 1 or chance() < faults.noise + mixed * faults.mixed:
            packet[self._random.randrange(2, len(packet))] ^= 1 << self._random.randrange(8)
        elif faults.corrupt_next > 0:
            faults.corrupt_next -= 1
            packet[-1] ^= 0xFF
        elif faults.late_next > 0:
            faults.late_next -= 1
            due_s += faults.late_s
        heapq.heappush(self._replies, (due_s, bytes(packet)))
        return end_s
