"""One replan: sampling model-predictive control by the cross-entropy method."""

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_planner.free_space import SLACK_M, FreeSpace, edge_is_clear
from so106_planner.rollout import (
    FORBIDDEN,
    Rollouts,
    bend,
    follow,
    plan_is_clear,
    project,
    rollout_cost,
)
from so106_planner.spline import SPEED, STEP_S, Plan

_KNOTS = 4
_ROUNDS, _SAMPLES, _ELITES = 3, 16, 4
_WIDE_SAMPLES = 8  # Of each round's, these owe nothing to the last plan.
_PACES = (1.0, 0.75, 0.5, 0.3, 0.15)
_QUICK_STEPS = (2, 4, 7, 11)
_SAMPLES_TO_PROVE = 3
_REACH_EDGES = 64


@kernel
def _try_knots(rollouts: Rollouts, base: Array, knots: Array, until: float) -> tuple[Array, Array]:
    """Roll out each sample of knots. Returns their waypoints, and rows of cost and last edge."""
    waypoints = np.empty((len(knots), len(base), base.shape[1]))
    results = np.full((len(knots), 2), 1e9)
    elites = np.full(_ELITES, 1e9)
    for i in range(len(knots)):
        if rollouts.space.work[0] >= until:
            break
        bend(base, knots[i], rollouts.history[-1], rollouts.limits, waypoints[i])
        worst = elites.argmax()
        cost, edge = rollout_cost(rollouts, waypoints[i], elites[worst])
        results[i, 0], results[i, 1] = cost, edge
        elites[worst] = min(elites[worst], cost)
    return waypoints, results


class SamplingMpc:
    """Chooses the next waypoints for a plan.

    Rollouts are priced in their own space, in which moving obstacles also fill the room that
    they are about to take, and proved clear in the `actual` one. With `guided`, a plan must end
    within a straight, clear move of the route, so that its cost-to-go is a true one.
    """

    def __init__(
        self, plan: Plan, rollouts: Rollouts, actual: FreeSpace, steps: int, *, guided: bool
    ) -> None:
        self._expected, self._route, self._limits, self._history, _ = self._rollouts = rollouts
        self._actual, self._steps, self._guided = actual, steps, guided
        self._last = plan.waypoints[np.arange(steps).clip(max=len(plan.waypoints) - 1)]
        self._kept = min(len(plan.waypoints), steps)

    def choose(self, budget: float, random: np.random.Generator) -> Array | None:
        """Return the cheapest waypoints that prove clear, or None. `budget` bounds the sampling."""
        options, cost, base = [], 1e9, self._last
        for waypoints in self._seeds():
            price, edge = rollout_cost(self._rollouts, waypoints, cost)
            options.append((price, edge, waypoints))
            if price < cost:
                cost, base = price, waypoints
        samples = self._sample(base, self._expected.work[0] + budget, random) if budget > 0 else []
        options += [sample for sample in samples[:_SAMPLES_TO_PROVE] if sample[0] < cost - 1e-3]
        options.sort(key=lambda option: option[0])
        for cost, edge, waypoints in options:
            if self._passes(cost, edge, waypoints):
                return waypoints
        return None

    def _walk(self, vertices: Array, pace: float, keep: int = 0, of: Array | None = None) -> Array:
        """Keep this many waypoints, by default of the last plan, then walk through the vertices."""
        waypoints = floats(self._last if of is None else of)
        origin = waypoints[keep - 1] if keep else self._history[-1]
        follow(self._actual, vertices, origin, self._limits, pace, waypoints[keep:])
        return waypoints

    def _ahead_of(self, q: Array, edges: int) -> Array:
        """The route's vertices from the first that is well ahead of q."""
        edge, behind, _ = project(self._route, q, 0, edges)
        return self._route[min(edge + 1 + (behind > 0.5), len(self._route) - 1) :]

    def _reach(self) -> Array:
        """The place on the route that the horizon's end could reach, were nothing in the way."""
        origin = self._history[-1]
        points = np.vstack([origin, self._ahead_of(origin, 4)[:, : len(origin)]])
        times_s = np.abs(np.diff(points, axis=0, prepend=[origin]) / self._limits[SPEED]).max(
            axis=1
        )
        return floats([np.interp(self._steps * STEP_S, times_s.cumsum(), q) for q in points.T])

    def _seeds(self) -> list[Array]:
        """The last plan extended, walks along the route, the last plan as it is, and a stop."""
        origin = self._history[-1]
        seeds = []
        if 1 < self._kept < self._steps:
            beyond = self._ahead_of(self._last[-1], _REACH_EDGES)
            seeds += [self._walk(beyond, pace, self._kept) for pace in _PACES[::2]]
        ahead = self._ahead_of(origin, 4)
        quick = self._walk(ahead, _PACES[0])
        seeds += [quick, *(self._walk(ahead, pace) for pace in _PACES[1:])]
        if self._kept > 1:  # Only the first steps are ever made: the rest must just leave a way on.
            for keep in (keep for keep in _QUICK_STEPS if keep < self._steps):
                beyond = self._ahead_of(quick[keep - 1], _REACH_EDGES)
                seeds += [self._walk(beyond, pace, keep, quick) for pace in _PACES[2:4]]
        if self._guided:
            # From rest, one edge is followed exactly, so the arm can always go on.
            edge, behind, _ = project(self._route, origin, 0, 4)
            corner = min(edge + 1 + (behind > 0.999), len(self._route) - 1)
            seeds.append(self._walk(self._route[corner : corner + 1], _PACES[-2]))
        return [*seeds, self._last, np.tile(origin, (self._steps, 1))]

    def _sample(
        self, base: Array, until: float, random: np.random.Generator
    ) -> list[tuple[float, int, Array]]:
        """Refine knots that bend `base`. Returns the best rollouts, cheapest first."""
        shares = np.arange(1, _KNOTS + 1) / _KNOTS
        leg = self._limits[SPEED] * self._steps * STEP_S / _KNOTS  # Top speed, knot to knot.
        standing = self._history[-1] - base[np.ceil(shares * self._steps).astype(int) - 1]
        onward = self._reach() - self._history[-1]
        mean, spread = np.zeros_like(standing), np.tile(0.3 * leg, (_KNOTS, 1))
        found = []
        for _ in range(_ROUNDS):
            # Samples come in all sizes, as a rollout may need a nudge or a swerve.
            noise = random.standard_normal((_SAMPLES, *mean.shape)).cumsum(axis=1)
            sizes = 2.0 ** random.uniform(-4, 0, (_SAMPLES, 1, 1))
            knots = mean + spread * sizes * noise
            # Wide samples wander from where the arm is. Half are detours that end on the route.
            wander = 0.5 * leg * noise[:_WIDE_SAMPLES]
            wander[::2] += shares[:, None] * (onward - wander[::2, -1:])
            # At half speed, any turn keeps the acceleration limit.
            legs = np.diff(wander, axis=1, prepend=0.0).clip(-leg / 2, leg / 2)
            knots[:_WIDE_SAMPLES] = standing + legs.cumsum(axis=1)
            waypoints, results = _try_knots(self._rollouts, base, knots, until)
            elites = [i for i in results[:, 0].argsort()[:_ELITES] if results[i, 0] < 1e9]
            if not elites:
                break
            found += [(results[i, 0], int(results[i, 1]), waypoints[i]) for i in elites]
            mean = knots[elites].mean(axis=0)
            spread = 0.5 * spread + knots[elites].std(axis=0)
        return sorted(found, key=lambda option: option[0])

    def _passes(self, cost: float, edge: int, waypoints: Array) -> bool:
        if cost >= FORBIDDEN and self._expected is self._actual:
            return False
        corner = self._route[min(edge + 1, len(self._route) - 1)]
        if self._guided and not edge_is_clear(self._actual, waypoints[-1], corner, SLACK_M):
            return False
        return plan_is_clear(self._actual, self._limits, self._history, waypoints, True)
