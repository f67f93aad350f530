"""Identification, on simulated arms whose figures are hidden from the controller."""

import json
import os
import select
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest

from fingertip_accuracy import measure_accuracy
from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_core.clearance import PLANNER_MARGIN_M, Clearance
from so106_core.errors import So106Error
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.identified import figures_for, save_model
from so106_description.scene_file import load_scene
from so106_lab.commands import identify
from so106_lab.emulated import EmulatedBackend, EmulatedPort
from so106_lab.identification.excitation import WORLD_MARGIN_M
from so106_lab.identification.findings import check_fit, check_weight, describe, fit_record
from so106_lab.identification.fit import fit_model
from so106_lab.identification.survey import LoopSubject, plan_for, survey
from so106_lab.identification.truth import HiddenPlant
from so106_lab.stack import Loop, Stack
from so106_sim.backend import SimBackend
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.mounting import lopsided, to_lerobot

FIGURES = load_figures()
HIDDEN = HiddenPlant(stiffness=0.8, mass=1.2, payload_kg=0.1, friction=2.0, load_friction=0.6)


@pytest.fixture(scope="module")
def samples():
    return survey(LoopSubject(HIDDEN.stack(FIGURES)))


@pytest.fixture(scope="module")
def unweighted(samples):
    return fit_model(FIGURES, samples)


@pytest.fixture(scope="module")
def weighted(samples):
    loaded = replace(HIDDEN, payload_kg=0.2).stack(FIGURES)
    return fit_model(FIGURES, samples + survey(LoopSubject(loaded), weight_kg=0.1))


@pytest.fixture(params=["unweighted", "weighted"])
def result(request):
    return request.getfixturevalue(request.param)


def test_the_saved_model_cuts_the_error_on_another_path_threefold(result, tmp_path):
    save_model(tmp_path / "model.yaml", result.model, fit_record(result))
    identified = figures_for("gripper", tmp_path / "model.yaml")
    before, after = (HIDDEN.tracking_error_m(model, 7, 4.0) for model in (FIGURES, identified))
    assert after < before / 3 and after < 0.004


def test_on_another_friction_law_it_brings_tracking_under_a_millimetre():
    plant = HiddenPlant(stiffness=0.85, mass=1.15, m6_friction=1.0)
    model = fit_model(FIGURES, survey(LoopSubject(plant.stack(FIGURES)))).model
    after = measure_accuracy(SimBackend(model.apply(FIGURES), plant=plant))
    assert after.tracking_m < 0.001 and after.holding_m < 0.001 and after.force_n < 3.0


def assert_covered(result, truth):
    """Of over fifty 95 % intervals one may miss, but narrowly."""
    shares = {key: abs(result.estimates[key].value - true) for key, true in truth.items()}
    shares = {key: error / result.estimates[key].half_width for key, error in shares.items()}
    misses = {key: share for key, share in shares.items() if share > 1.0}
    assert len(misses) <= 1 and max(shares.values()) < 1.25, misses


def test_the_intervals_cover_the_truth_and_are_narrow_where_motion_decides(result):
    check_fit(result)
    assert (result.held_out_rad < result.nominal_held_out_rad / 4).all()
    assert 1 < result.condition_number < 100
    assert_covered(result, HIDDEN.truth())
    for key, true in HIDDEN.truth().items():
        _, half_width, basis = result.estimates[key]
        if key[0].startswith(("gravity", "damping", "stiffness", "payload")):
            assert basis == "assumed" or half_width < 0.15 * true, key
    # The rest are small beside those, so judge them by the error that they could cause.
    for joint in FIGURES.arm_names:
        assert result.estimates["friction/stiffness", joint].half_width < 0.002  # rad
        assert result.estimates["armature/stiffness", joint].half_width < 0.0004  # s²
    assert result.estimates["delay", ""].half_width < 0.004


def test_only_a_test_weight_parts_stiffness_from_mass(unweighted, weighted):
    def bases(result, kind):
        return [basis for (its, _), (*_, basis) in result.estimates.items() if its == kind]

    for kind in ("gravity/stiffness", "friction/stiffness", "damping/stiffness", "delay"):
        assert set(bases(unweighted, kind)) == {"measured"}
    assert set(bases(unweighted, "stiffness") + bases(unweighted, "payload")) == {"assumed"}
    assert "Stiffness and mass cannot be told apart" in describe(unweighted)
    assert bases(weighted, "stiffness") == ["assumed", *["measured"] * 4, "assumed"]
    assert bases(weighted, "payload") == ["conditional"]
    assert "hardly loads shoulder_pan, wrist_roll" in describe(weighted)


def test_a_model_that_does_not_explain_held_out_motion_is_refused(samples):
    def pushed(sample):  # As if the shoulder had been pushed on those legs.
        signals = replace(sample.signals, goals=sample.signals.goals + np.eye(6)[1] * 0.03)
        return sample._replace(signals=signals) if sample.held_out else sample

    with pytest.raises(So106Error, match="no model explains shoulder_lift"):
        check_fit(fit_model(FIGURES, list(map(pushed, samples))))
    with pytest.raises(So106Error, match="too few readings"):
        fit_model(FIGURES, samples[:1])


def test_a_test_weight_must_show_in_the_motion(unweighted, weighted):
    models = unweighted.model, replace(weighted.model, payload_kg=0.2)
    check_weight(*models, 0.1)
    for stated_kg in (0.02, 0.3):
        with pytest.raises(So106Error, match=r"shows about \d+ g more"):
            check_weight(*models, stated_kg)


def test_a_forgotten_test_weight_leaves_the_first_model(samples, unweighted, tmp_path, monkeypatch):
    monkeypatch.setattr(identify, "_measure", lambda *_: (FIGURES, samples))
    monkeypatch.setattr(identify, "_await_weight", lambda _: None)
    monkeypatch.setattr("so106_lab.identification.fit.fit_model", lambda *_: unweighted)
    with pytest.raises(So106Error, match="about 0 g more"):
        identify.run(Namespace(out=tmp_path / "model.yaml", overwrite=False, test_weight=0.02))
    assert figures_for("gripper", tmp_path / "model.yaml")


def test_an_enter_from_before_the_prompt_does_not_start_the_arm(monkeypatch):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
        keys.write(b"\n")
        assert select.select([stdin], [], [], 5.0)[0]
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr("builtins.print", lambda *_, **__: keys.write(b"\x04"))  # Ctrl+D.
        with pytest.raises(So106Error, match="nobody confirmed"):
            identify._await_weight(0.1)


def test_through_the_driver_it_finds_a_weak_joint_despite_lost_replies(tmp_path):
    plant = HiddenPlant(stiffness=(1.0, 1.0, 0.6, 1.0, 1.0, 1.0), damping=1.3)
    scene = Scene(start=tuple(FIGURES.poses["park"]))
    emulator = Emulator(FIGURES, lopsided(FIGURES, 4), scene=scene, plant=plant, usb_delay_s=0.002)
    (tmp_path / "arm.json").write_text(json.dumps(to_lerobot(emulator.mountings)))
    calibration = replace(load_calibration(tmp_path / "arm.json", FIGURES), confirmed=True)
    driver = Driver(Bus(EmulatedPort(emulator)), FIGURES, calibration)
    subject = LoopSubject(Loop(FIGURES, EmulatedBackend(driver, emulator)))
    assert not subject.schema.identified
    emulator.faults.loss = 0.002
    result = fit_model(FIGURES, survey(subject))
    assert_covered(result, plant.truth())
    joints = result.model.joints
    assert joints["elbow_flex"].stiffness / joints["wrist_flex"].stiffness == pytest.approx(
        0.6, 0.05
    )


@pytest.mark.parametrize(
    ("name", "tool"), [("wall", "gripper"), ("shelf", "gripper"), ("", "none")]
)
def test_the_path_is_clear_inside_the_limits_and_ends_where_it_began(name, tool):
    figures, scene = load_figures(tool), load_scene(name)
    subject = LoopSubject(Stack(figures, scene), scene.fixed)
    legs, clearance = plan_for(subject), Clearance(figures, scene.obstacles)
    assert legs[-1].positions[-1] == pytest.approx(subject.reference[:6])
    for leg in legs[1:-1]:
        world, itself = np.min([clearance.distances(q, cutoff=0.1) for q in leg.positions], axis=0)
        assert world > WORLD_MARGIN_M - 0.003 and itself > PLANNER_MARGIN_M - 0.003
        for order, limit in enumerate((2.0, 10.0, 100.0)):
            assert np.abs(np.diff(leg.velocities, order, 0)).max() / 0.02**order < 0.85 * limit


def test_an_arm_that_cannot_be_measured_does_not_move():
    subject = LoopSubject(Stack(), [Obstacle("lid", "box", (2.0, 2.0, 0.02), (0.0, 0.0, 0.15))])
    with pytest.raises(So106Error, match="no room"):
        plan_for(subject)
    subject.schema = replace(subject.schema, calibrated=False)
    with pytest.raises(So106Error, match="so106 calibrate"):
        plan_for(subject)
    with pytest.raises(So106Error, match="position servos"):
        plan_for(LoopSubject(Stack(actuator="ideal")))
