"""Signed distance from a box to a box, a sphere or a cylinder, compiled.

The signed distance of two convex shapes is the widest gap between their shadows on any axis. Every
value returned here is the gap on one real axis, so it can be too small but never too large,
however the search for the best axis ends.

All is in the first box's frame, and it has half sizes `a`. The other shape has its centre at `t`,
the axes `u`, `v`, `w`, and half sizes `b`: (radius, radius, half length) for a cylinder along `w`.
"""

import math

from so106_core.compiled import kernel

Vector = tuple[float, float, float]
Solid = tuple[Vector, Vector, Vector, Vector, Vector]  # t, u, v, w, b

TOLERANCE_M = 2e-5
_MAX_ITERATIONS = 24


@kernel(fastmath=True)
def dot(p: Vector, q: Vector) -> float:
    return p[0] * q[0] + p[1] * q[1] + p[2] * q[2]


@kernel(fastmath=True)
def _cross(p: Vector, q: Vector) -> Vector:
    return p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]


@kernel(fastmath=True)
def _add(p: Vector, scale: float, q: Vector) -> Vector:
    return p[0] + scale * q[0], p[1] + scale * q[1], p[2] + scale * q[2]


@kernel(fastmath=True)
def _gap(a: Vector, solid: Solid, is_round: bool, axis: Vector) -> float:
    """The gap between the two shadows on an axis of any length."""
    t, u, v, w, b = solid
    length = math.sqrt(dot(axis, axis))
    if length < 1e-9:
        return -1e9
    x, y = b[0] * dot(u, axis), b[1] * dot(v, axis)
    reach = math.sqrt(x * x + y * y) if is_round else abs(x) + abs(y)
    reach += b[2] * abs(dot(w, axis)) + dot(a, (abs(axis[0]), abs(axis[1]), abs(axis[2])))
    return (abs(dot(t, axis)) - reach) / length


@kernel(fastmath=True)
def _nearest_on_edge(p: Vector, q: Vector) -> Vector:
    edge = _add(q, -1.0, p)
    return _add(p, min(max(-dot(p, edge) / (dot(edge, edge) + 1e-30), 0.0), 1.0), edge)


@kernel(fastmath=True)
def _nearest_on_triangle(p: Vector, q: Vector, r: Vector) -> Vector:
    """The point nearest the origin, leaving out the edge q-r, which the caller has ruled out."""
    e, f = _add(q, -1.0, p), _add(r, -1.0, p)
    ee, ef, ff, pe, pf = dot(e, e), dot(e, f), dot(f, f), dot(p, e), dot(p, f)
    area = ee * ff - ef * ef
    along_e, along_f = ef * pf - ff * pe, ef * pe - ee * pf
    if area > 1e-12 * ee * ff and min(along_e, along_f) >= 0.0 and along_e + along_f <= area:
        return _add(_add(p, along_e / area, e), along_f / area, f)
    first, second = _nearest_on_edge(p, q), _nearest_on_edge(p, r)
    return first if dot(first, first) <= dot(second, second) else second


@kernel(fastmath=True)
def _separating_axis(a: Vector, solid: Solid, is_round: bool, cutoff: float) -> Vector:
    """The best axis that Gilbert, Johnson and Keerthi's search finds. Poor if they overlap."""
    t, u, v, w, b = solid
    nearest = best_axis = p = q = r = t  # p, q, r: a triangle in the shapes' difference.
    best = -1e9
    for _ in range(_MAX_ITERATIONS):
        distance = math.sqrt(dot(nearest, nearest))
        if distance < 1e-9:
            break
        x, y = dot(u, nearest), dot(v, nearest)
        if is_round:
            scale = b[0] / (math.sqrt(x * x + y * y) + 1e-30)
            x, y = x * scale, y * scale
        else:
            x, y = math.copysign(b[0], x), math.copysign(b[1], y)
        new = _add(_add(_add(t, -x, u), -y, v), -math.copysign(b[2], dot(w, nearest)), w)
        new = (
            new[0] - math.copysign(a[0], nearest[0]),
            new[1] - math.copysign(a[1], nearest[1]),
            new[2] - math.copysign(a[2], nearest[2]),
        )
        gap = dot(new, nearest) / distance
        if gap > best:
            best, best_axis = gap, nearest
        if best >= cutoff or distance - best < TOLERANCE_M:
            break
        least, keep = distance * distance, (p, q)
        for _ in range(3):
            point = _nearest_on_triangle(new, p, q)
            if dot(point, point) < least:
                least, nearest, keep = dot(point, point), point, (p, q)
            p, q, r = q, r, p
        if least >= distance * distance * (1.0 - 1e-12):
            break
        p, q, r = new, keep[0], keep[1]
    return best_axis


@kernel(fastmath=True)
def solid_distance(a: Vector, solid: Solid, is_round: bool, cutoff: float) -> float:
    """Signed distance [m] to a box or a cylinder; once past `cutoff`, any value past it."""
    t, u, v, w, b = solid
    faces = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), u, v, w)
    best = -1e9
    for i in range(len(faces)):
        best = max(best, _gap(a, solid, is_round, faces[i]))
        if best >= cutoff:
            return best
    best = max(best, _gap(a, solid, is_round, _separating_axis(a, solid, is_round, cutoff)))
    if best > TOLERANCE_M:
        return best
    # They touch. With the faces, these axes give two boxes' depth exactly.
    for i in range(3):
        for j in range(3, len(faces)):
            best = max(best, _gap(a, solid, is_round, _cross(faces[i], faces[j])))
    if is_round:
        # A cylinder has no such list of axes. Shrunken copies come apart, and show the way out.
        for share in (0.9, 0.7, 0.4, 0.0):
            small = (t, u, v, w, _add(b, share - 1.0, b))
            axis = _separating_axis(_add(a, share - 1.0, a), small, is_round, 1e9)
            best = max(best, _gap(a, solid, is_round, axis))
    return best


@kernel(fastmath=True)
def sphere_distance(a: Vector, t: Vector, radius: float) -> float:
    """Signed distance [m] to a sphere."""
    x, y, z = abs(t[0]) - a[0], abs(t[1]) - a[1], abs(t[2]) - a[2]
    outside = (max(x, 0.0), max(y, 0.0), max(z, 0.0))
    return math.sqrt(dot(outside, outside)) + min(max(x, y, z), 0.0) - radius
