"""The real driver against the emulated servos, byte for byte, on simulated time."""

from __future__ import annotations

from scservo_sdk import PortHandler

from so106_control.feetech.bus import PortError
from so106_control.feetech.driver import Driver
from so106_core.interface.backend import BUS_RATE_HZ, BackendInfo, ServoCommand, ServoState
from so106_sim.emulator.bus import Emulator


class EmulatedPort(PortHandler):
    """The driver's `Port`. Waiting for bytes is what makes the emulator's time pass."""

    name = "the emulated port"

    def __init__(self, emulator: Emulator) -> None:
        super().__init__(self.name)
        self.emulator = emulator
        self.plugged = True

    def open(self) -> None:
        if not self.plugged:
            raise PortError(f"{self.name} is disconnected: check the USB cable")

    def close(self) -> None:
        """It holds nothing."""

    def set_baud(self, baud: int) -> None:
        self.baudrate: int = baud

    def now(self) -> float:
        return self.emulator.now_s

    def receive(self, timeout_s: float) -> bytes:
        self.open()
        emulator, deadline_s = self.emulator, self.now() + timeout_s
        while True:
            received = emulator.read(max(min(emulator.next_event_s, deadline_s), self.now()))
            if received or self.now() >= deadline_s:
                return received

    def clearPort(self) -> None:
        """The bus drains the input itself."""

    def writePort(self, packet: list[int]) -> int:
        self.open()
        self.emulator.write(bytes(packet), self.now(), self.baudrate)
        return len(packet)


class EmulatedBackend:
    """Paces a driver as the hardware node does, and steps like `SimBackend`.

    Times are the emulator's. While the driver waits for the bus, the emulator runs ahead of the
    caller, and the reading is held back until the caller has caught up.
    """

    def __init__(self, driver: Driver, emulator: Emulator) -> None:
        self.driver, self.emulator, self.plant = driver, emulator, emulator.plant
        self._due_s = emulator.now_s
        self._reading = False
        self._state: ServoState | None = None
        self._earlier_info: BackendInfo | None = None  # Stands while torque is being switched.

    @property
    def info(self) -> BackendInfo:
        return self._earlier_info or self.driver.info

    def offer(self, command: ServoCommand, now_s: float) -> bool:
        return self.driver.offer(command, now_s)

    def set_torque(self, on: bool, now_s: float) -> None:
        self._state, self._earlier_info = None, self.info
        self.driver.set_torque(on, now_s)

    def step(self, now_s: float) -> ServoState | None:
        if now_s < self.emulator.now_s:
            return None
        self._earlier_info = None
        self.emulator.advance(now_s)
        if self._reading:
            self._reading = False
            self.driver.act(now_s)
            return self._state
        if now_s >= self._due_s - 1e-9:
            self._due_s, self._reading = now_s + 1 / BUS_RATE_HZ, True
            self._state = self.driver.sense(now_s)
        return None
