"""Plants drawn from a file of ranges."""

import pytest

from so106_core.errors import So106Error
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_sim.backend import PlantSettings, SimBackend
from so106_sim.randomisation import load_randomisation


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "ranges.yaml").write_text(text)
        return load_randomisation(tmp_path / "ranges.yaml")

    return load


def test_draws_repeat_differ_and_stay_in_range(load):
    plants = load("seed: 7\nmass: [0.8, 1.2]\nextra_delay_s: 1e-2\n")
    first = plants.draw(0)
    assert first == plants.draw(0) != plants.draw(1)
    assert len(set(first.mass)) == 7 and all(0.8 <= factor <= 1.2 for factor in first.mass)
    assert (first.extra_delay_s, first.friction) == (0.01, 1.0)
    assert load("seed: 7\nfriction: [1, 2]\nmass: [0.8, 1.2]").draw(0).mass == first.mass
    assert load_randomisation("").draw(3) == PlantSettings()


def test_a_reset_can_bring_a_new_plant_among_the_same_obstacles(load):
    backend, ball = SimBackend(load_figures()), Obstacle("ball", "sphere", (0.1,), (0, 1, 0))
    backend.set_obstacles([ball])
    weight, stiffness = backend.plant.gravity_torque(), backend.info.stiffness
    backend.reset(0.0, load("mass: 1.5\nstiffness: 0.5").draw(0))
    assert backend.plant.gravity_torque() == pytest.approx(1.5 * weight)
    assert (backend.plant.obstacles, backend.info.stiffness) == ((ball,), stiffness)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "expected ranges"),
        ("weight: 2", "unknown key 'weight'"),
        ("mass: [2, 1]", r"\[low, high\]"),
        ("mass: [0, 1]", "mass is 0"),
        ("friction: .nan", "friction"),
        ("seed: -1", "seed"),
        ("version: 2", "version is 2"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, cause):
    with pytest.raises(So106Error, match=f"ranges.yaml.*{cause}"):
        load(text)
