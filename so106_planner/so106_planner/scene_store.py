"""The one scene: fixed obstacles by key, changed by lists of edits that act whole or not at all."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from so106_core.scene import Obstacle
from so106_description.scene_file import check_held_count, check_obstacle, check_obstacle_count

K = TypeVar("K", bound=Hashable)


class SceneStore(Generic[K]):
    """`obstacles` is replaced, never changed in place."""

    def __init__(self, obstacles: Mapping[K, Obstacle]) -> None:
        self.obstacles = dict(obstacles)

    def apply(self, edits: Iterable[tuple[str, K, Obstacle | None]]) -> bool:
        """Apply (action, key, obstacle) edits in order, and return whether anything changed.

        The actions are add, which also replaces; delete; and clear. Raises `Refusal` for a bad
        shape, or if too many would be left.
        """
        edited = dict(self.obstacles)
        for action, key, obstacle in edits:
            if action == "clear":
                edited.clear()
            elif obstacle is None:
                edited.pop(key, None)
            else:
                check_obstacle(obstacle)
                edited[key] = obstacle
        check_obstacle_count(len(edited))
        check_held_count(edited.values())
        changed, self.obstacles = edited != self.obstacles, edited
        return changed
