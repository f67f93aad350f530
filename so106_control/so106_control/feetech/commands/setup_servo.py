"""Give a lone servo the id of its joint, and set it to 1 Mbaud. It does not move."""

from __future__ import annotations

import contextlib
from argparse import ArgumentParser, Namespace

from so106_control.feetech import power, survey
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import PATIENT_WAITS_S, Bus, PortError
from so106_control.feetech.calibration import usual_ids
from so106_control.feetech.commands.options import add_port
from so106_control.feetech.dump import model_title, read_dump
from so106_control.feetech.port import SerialPort, choose_port
from so106_control.feetech.supply import over_voltage, supply_for
from so106_core.errors import So106Error
from so106_core.robot import GRIPPER, Figures
from so106_core.values import unknown
from so106_description.figures import add_robot_argument, load_figures


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("joint", choices=load_figures().names, help="the joint that it will drive")
    parser.add_argument("--id", type=int, help="another id than the joint's usual one")
    add_port(parser)
    add_robot_argument(parser)


def run(args: Namespace) -> int:
    if args.id is not None and not 0 <= args.id <= reg.MAX_ID:
        raise So106Error(f"id {args.id} is not possible: choose one from 0 to {reg.MAX_ID}")
    if args.joint not in (figures := load_figures(robot=args.robot)).names:
        raise unknown("joint", args.joint, figures.names)
    with contextlib.closing(SerialPort(choose_port(args.port))) as port:
        port.open()
        print("Looking for the servo.", flush=True)
        print(set_up(Bus(port), args.joint, args.id, figures))
    return 0


def set_up(bus: Bus, name: str, new_id: int | None = None, figures: Figures | None = None) -> str:
    """Store the id and baud rate in the only servo on the bus, and say what was done."""
    figures = figures or load_figures()
    new_id = usual_ids(figures)[name] if new_id is None else new_id
    baud, old_id = _find_lone_servo(bus)
    bus.port.set_baud(baud)
    corrupt = bus.counts.corrupt
    dump = read_dump(bus, old_id)
    if dump is None or bus.counts.corrupt > corrupt:
        raise _garbled()
    if wrong := survey.unknown_model(dump) or over_voltage(
        "the servo", dump, dump.volts, supply_for([dump])
    ):
        raise So106Error(f"{wrong}. Nothing was changed")
    model, usual = dump.title, figures.servos[figures.names.index(name)].model
    remark = ""
    if name != GRIPPER and dump[reg.MODEL] != usual.model_number:
        remark = f" The usual arm has an {model_title(usual)} there."
    if (baud, old_id) == (reg.BAUD_RATES[0], new_id):
        return f"This {model} already has id {new_id}, for {name}, and 1 Mbaud.{remark}"

    power.set_register(bus, name, old_id, reg.LOCK, 0)
    if old_id != new_id:
        bus.write(old_id, reg.ID, new_id)
    if baud != reg.BAUD_RATES[0]:
        bus.write(new_id, reg.BAUD, 0)
        bus.port.set_baud(reg.BAUD_RATES[0])
    if read_dump(bus, new_id) is None:
        raise So106Error("the servo did not take the change: switch it off and on, and try again")
    power.set_register(bus, name, new_id, reg.LOCK, 1)
    was = f"was {old_id}, {baud} baud"
    return f"This {model} now has id {new_id}, for {name}, and 1 Mbaud ({was}).{remark}"


def _find_lone_servo(bus: Bus) -> tuple[int, int]:
    """Return its baud rate and id."""
    found = []
    for baud in reg.BAUD_RATES:
        with contextlib.suppress(PortError):  # An adapter need not have every rate.
            bus.port.set_baud(baud)
        if bus.port.baudrate != baud:
            continue
        heard = any(bus.anyone_there(wait_s) for wait_s in PATIENT_WAITS_S[1:4])
        while bus.port.receive(PATIENT_WAITS_S[0]):  # Let any others finish.
            pass
        if heard or baud == reg.BAUD_RATES[0]:
            found += [(baud, servo) for servo in survey.scan(bus)]
    if len(found) > 1:
        ids = ", ".join(str(servo) for _, servo in found)
        raise So106Error(f"several servos answer (ids {ids}): connect only the one to be set up")
    if not found and bus.counts.corrupt:
        raise _garbled()
    if not found:
        raise So106Error(f"no servo answers on {bus.port.name}: check the supply and the cable")
    return found[0]


def _garbled() -> So106Error:
    return So106Error("the replies are garbled, as from two servos with one id: connect only one")
