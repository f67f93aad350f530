"""Edits to the scene act whole or not at all."""

import pytest

from so106_core.errors import Refusal
from so106_core.scene import Obstacle
from so106_planner.scene_store import SceneStore


def add(key, radius=0.1):
    return "add", key, Obstacle(str(key), "sphere", (radius,), (1.0, 0.0, 0.0))


def test_edits_apply_in_order():
    store = SceneStore({})
    assert store.apply([add(1), ("clear", 0, None), add(2), add(3), add(2, 0.2)])
    assert store.apply([("delete", 3, None)])
    assert not store.apply([("delete", 3, None), add(2, 0.2)])
    assert store.obstacles == {2: add(2, 0.2)[2]}


@pytest.mark.parametrize(
    "edits", [[("clear", 0, None), add(2, float("nan"))], [add(i) for i in range(1, 501)]]
)
def test_a_bad_shape_or_one_obstacle_too_many_changes_nothing(edits):
    store = SceneStore({0: add(0)[2]})
    with pytest.raises(Refusal):
        store.apply(edits)
    assert list(store.obstacles) == [0]
