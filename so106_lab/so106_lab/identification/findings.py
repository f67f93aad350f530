"""An identification in words and tables, and the test that it must pass to be saved."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from so106_core.errors import So106Error
from so106_description.figures import load_figures
from so106_description.identified import ArmModel
from so106_lab.identification.fit import Identification
from so106_lab.identification.quantities import UNITS, quantities

# A quarter of a typical lead. Backlash alone leaves about 0.003 rad.
MAX_HELD_OUT_RAD = 0.015

_MAX_WEIGHT_FACTOR = 2.0  # Without a weight, the scale of the masses is good to about 30 %.
_MARKS = {"measured": " ", "conditional": "*", "assumed": "?"}


def check_fit(result: Identification) -> None:
    """Raise `So106Error` if the model does not explain the motion that it was not fitted to."""
    worst = int(result.held_out_rad.argmax())
    if not result.held_out_rad[worst] <= MAX_HELD_OUT_RAD:
        raise So106Error(
            f"no model explains {list(result.model.joints)[worst]}, which is "
            f"{1e3 * result.held_out_rad[worst]:.0f} mrad off on held-out motion (limit "
            f"{1e3 * MAX_HELD_OUT_RAD:g}): check its calibration, and that nothing touched the arm"
        )


def check_weight(bare: ArmModel, loaded: ArmModel, weight_kg: float) -> None:
    """Raise `So106Error` unless two runs, each fitted alone, differ by about the test weight.

    The joint fit would take a missing weight for a far stiffer and heavier arm, with no misfit.
    """

    def sag_rad(model: ArmModel) -> float:
        figures = quantities(load_figures(model.tool, model.robot), model)
        return sum(value for (kind, _), value in figures.items() if kind == "gravity/stiffness")

    expected = replace(bare, payload_kg=bare.payload_kg + weight_kg)
    share = (sag_rad(loaded) - sag_rad(bare)) / (sag_rad(expected) - sag_rad(bare))
    if not 1 / _MAX_WEIGHT_FACTOR < share < _MAX_WEIGHT_FACTOR:
        raise So106Error(
            f"the second run shows about {round(1e3 * share * weight_kg)} g more than the first, "
            f"not {1e3 * weight_kg:g} g, so the first run's model stays: weigh the test weight, "
            "and fix it only when asked"
        )


def caveats(result: Identification) -> list[str]:
    """What the data cannot tell apart."""
    notes = []
    assumed = [
        j for j in result.model.joints if result.estimates["stiffness", j].basis == "assumed"
    ]
    if len(assumed) == len(result.model.joints):
        cure = "a heavier" if result.test_weight_kg else "a known"
        notes.append(
            "Stiffness and mass cannot be told apart: a servo shows only their ratio. "
            "The links are taken to weigh about what they nominally do. That is enough for "
            f"tracking; for true forces, use {cure} --test-weight."
        )
    elif assumed:
        notes.append(
            f"Gravity hardly loads {', '.join(assumed)}, so the stiffness there is taken to be off "
            "by the same factor as elsewhere."
        )
    notes.append(
        "A payload cannot be told from a tool that is heavier than nominal. Its interval holds if "
        "all the links share one factor on their masses."
    )
    notes.append(
        "Damping is viscous friction and back-EMF together; they keep their nominal ratio."
    )
    return notes


def _cell(result: Identification, kind: str, joint: str) -> str:
    if (estimate := result.estimates.get((kind, joint))) is None:
        return "- "
    value, half_width, basis = estimate
    spread = f"{half_width / value:.0%}" if half_width < value else f"{half_width:.1g}"
    return f"{value:.{3 if value > 0.01 else 2}g} ±{spread}{_MARKS[basis]}"


def describe(result: Identification) -> str:
    """The findings, for a terminal."""
    joints = list(result.model.joints)

    def row(label: str, cells: list[str]) -> str:
        return f"{label:<27}" + "".join(f"{cell:>15}" for cell in cells)

    lines = [row("95 % intervals", [f"{name} " for name in joints])]
    for kind, unit in UNITS.items():
        if (kind, "") not in result.estimates:
            lines.append(row(f"{kind} [{unit}]", [_cell(result, kind, name) for name in joints]))
    for label, misfit_rad in (
        ("misfit, fitted", result.misfit_rad),
        ("misfit, held out", result.held_out_rad),
        ("  nominal model's", result.nominal_held_out_rad),
    ):
        lines.append(row(f"{label} [mrad]", [f"{1e3 * rad:.2f} " for rad in misfit_rad]))
    lines.append("")
    for kind, unit in (("payload", "g"), ("delay", "ms")):
        value, half_width, basis = result.estimates[kind, ""]
        lines.append(f"{kind}: {1e3 * value:.1f} ±{1e3 * half_width:.1f} {unit} {_MARKS[basis]}")
    lines.append(f"condition number: {result.condition_number:.0f}")
    lines += ["", "? rests on an assumption, and * on a condition:"]
    return "\n".join(line.rstrip() for line in lines + [f"- {note}" for note in caveats(result)])


def fit_record(result: Identification) -> dict[str, Any]:
    """The findings, for the model file."""
    estimates: dict[str, dict[str, Any]] = {}
    for (kind, joint), (value, half_width, basis) in result.estimates.items():
        entry = {"value": float(f"{value:.4g}"), "half_width": float(f"{half_width:.2g}")}
        estimates.setdefault(kind, {})[joint or "arm"] = {**entry, "basis": basis}
    return {
        "test_weight_kg": result.test_weight_kg,
        "condition_number": round(result.condition_number, 1),
        "misfit_rad": np.round(result.misfit_rad, 5).tolist(),
        "held_out_misfit_rad": np.round(result.held_out_rad, 5).tolist(),
        "nominal_held_out_misfit_rad": np.round(result.nominal_held_out_rad, 5).tolist(),
        "caveats": caveats(result),
        "estimates": estimates,
    }
