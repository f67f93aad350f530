"""Faults and other orders as lines of text, for `so106 emulate`'s flags and its input."""

import json
import math
from collections.abc import Sequence
from functools import partial

from so106_core.errors import Refusal
from so106_core.robot import GRIPPER
from so106_core.values import read_number
from so106_sim.emulator import registers as reg
from so106_sim.emulator.bus import MAX_VOLTS, Emulator, Faults
from so106_sim.emulator.leader import wave
from so106_sim.emulator.servo import QUIRKS, EmulatedServo

_number = partial(read_number, "the value")

HELP = f"""\
loss SHARE            lose this share of replies, as in: loss 0.02
noise SHARE           flip a bit in this share of replies
mixed SHARE           spoil this share of replies to sync reads of both servo models
corrupt [N]           give the next N replies a bad checksum
late [N [SECONDS]]    deliver the next N replies late
ignore [N]            leave the next N requests unheard
silent [WHO...]       these servos fall silent; with none named, all answer again
wait SECONDS          how long a sync read waits for a silent servo; inf ends it there
echo                  the adapter hands back all that is sent
brownout WHO          reboot: deaf for 0.8 s, then limp, with the stored settings
volts WHO V           set the supply
temperature WHO C     set the temperature
set WHO REGISTER N    set a register, as in: set 6 firmware_minor 9
turns WHO N           set the hidden count of turns, as if the limp joint had crossed its seam
runaway WHO WAY       with torque on, drive this way (1 or -1) whatever the goal; 0 mends it
quirk WHO QUIRK       differ from firmware 3.10 in how turns are reset or shown
goal-clears-trips     a new goal clears every trip
mend                  undo the faults of the wire, the supply and the jaws
hold Q1 ... Q6 [M]    move the arm there by hand and keep it there; nan leaves a joint free
wave                  move the arm about its home pose by hand, until the next hold or release
release               let go of the arm
block METRES          stop the jaws from closing further than this
push FX FY FZ         press on the tool [N]
truth                 print the true joints and tool pose as JSON

WHO is an id, a joint's name, or all.
QUIRK is one of {", ".join(QUIRKS)}."""

_SHARES = ("loss", "noise", "mixed")
_COUNTS = ("corrupt", "late", "ignore")
_ORDERS = tuple(line.split()[0] for line in HELP.split("\n\n")[0].splitlines())


def obey(emulator: Emulator, line: str) -> str:
    """Carry out one line of HELP and return the answer. A wrong line changes nothing."""
    order, *words = line.split() or [""]
    if order not in _ORDERS:
        raise Refusal(f"unknown order {order[:40]!r}: choose from {', '.join(_ORDERS)}")
    if order == "truth":
        plant = emulator.plant
        joints = dict(zip(plant.figures.names, plant.position.tolist(), strict=True))
        return json.dumps({"version": 1, "joints": joints, "tcp": plant.tool_pose().tolist()})
    if not (
        _on_wire(emulator, order, words)
        or _on_servos(emulator, order, words)
        or _on_arm(emulator, order, words)
    ):
        usage = next(row for row in HELP.splitlines() if row.split()[0] == order)
        raise Refusal(f"write it as: {usage[:22].strip()}")
    return "ok"


def _on_wire(emulator: Emulator, order: str, words: Sequence[str]) -> bool:
    faults = emulator.faults
    if order in _SHARES and len(words) == 1:
        setattr(faults, order, _number(words[0], 0, 1))
    elif order in _COUNTS and len(words) <= 1 + (order == "late"):
        count = int(_number(words[0], 0, 1e9)) if words else 1
        faults.late_s = _number(words[1], 0, 60) if len(words) == 2 else faults.late_s
        setattr(faults, f"{order}_next", count)
    elif order == "silent":
        faults.silent = {servo.get("id") for word in words for servo in _servos(emulator, word)}
    elif order == "wait" and len(words) == 1:
        faults.wait_for_silent_s = math.inf if words[0] == "inf" else _number(words[0], 0, 1)
    elif order == "echo" and not words:
        faults.echo = True
    elif order == "mend" and not words:
        emulator.faults = Faults()
        for servo in emulator.servos.values():
            servo.volts = emulator.volts
        if emulator.plant.figures.jaws:
            emulator.plant.block_jaws(0.0)
    else:
        return False
    return True


def _on_servos(emulator: Emulator, order: str, words: Sequence[str]) -> bool:
    expected = {"brownout": 1, "volts": 2, "temperature": 2, "set": 3, "goal-clears-trips": 0}
    expected |= {"turns": 2, "runaway": 2, "quirk": 2}
    if expected.get(order) != len(words):
        return False
    if order == "quirk" and words[1] not in QUIRKS:
        raise Refusal(f"unknown quirk {words[1][:40]!r}: choose from {', '.join(QUIRKS)}")
    if order == "set" and words[1] not in reg.REGISTERS:
        raise Refusal(f"unknown register {words[1][:40]!r}: choose from {', '.join(reg.REGISTERS)}")
    for servo in _servos(emulator, words[0] if words else "all"):
        if order == "brownout":
            servo.reboot(emulator.now_s)
        elif order == "volts":
            servo.volts = _number(words[1], 0, MAX_VOLTS)
        elif order == "temperature":
            servo.temperature_c = _number(words[1], 0, 150)
        elif order == "set":
            servo.set(words[1], int(_number(words[2], -32767, 65535)))
        elif order == "turns":
            servo.turns = round(_number(words[1], -7, 7))
        elif order == "runaway":
            servo.runaway = round(_number(words[1], -1, 1))
        elif order == "quirk":
            servo.quirks.add(words[1])
        else:
            servo.goal_clears_trips = True
    return True


def _on_arm(emulator: Emulator, order: str, words: Sequence[str]) -> bool:
    plant, figures = emulator.plant, emulator.plant.figures
    if order == "hold" and len(words) in (figures.dof, len(figures.names)):
        given = zip(words, figures.lower, figures.upper, strict=False)
        emulator.hold([math.nan if row[0] == "nan" else _number(*row) for row in given])
    elif order == "wave" and not words:
        emulator.guide(partial(wave, figures))
    elif order == "release" and not words:
        emulator.hold(None)
    elif order == "block" and len(words) == 1:
        if not figures.jaws:
            raise Refusal(f"this arm has no {GRIPPER}")
        plant.block_jaws(_number(words[0], 0, 0.99 * figures.jaws.stroke))
    elif order == "push" and len(words) == 3:
        plant.push([_number(word, -200, 200) for word in words])
    else:
        return False
    return True


def _servos(emulator: Emulator, who: str) -> list[EmulatedServo]:
    everyone = emulator.servos.values()
    found = [servo for servo in everyone if who in ("all", servo.name, str(servo.get("id")))]
    if not found:
        raise Refusal(f"no servo {who[:40]!r}: give an id, a joint's name, or all")
    return found
