"""A tile kernel is one program for each block, and the compiler deals with threads, barriers and
edges. `pg.load(x, index, shape)` gives the tile at `index`, counted in tiles, with zeros for what
lies outside `x`. `pg.store(out, index, tile)` writes the part that lies inside. A tile's sizes are
powers of two. Operators and `abs` work on every element, and `pg.where(condition, a, b)` chooses
for each.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


def _odd(rng: Rng, low: int, high: int) -> int:
    """An odd size. A tile kernel compiles once for each row alignment, and odd sizes share one."""
    return ragged(rng, 2, low, high)


@define(
    hints=[
        "The index counts tiles, so block `i` loads `pg.load(x, (i,), (128,))`.",
        "An `if` cannot choose for each element. Store `pg.where(abs(tile) < 0.25, 0.0, tile)`.",
    ]
)
def dead_zone(rng: Rng) -> Case:
    """Quieten a joystick: copy `x` to `out`, but with 0 wherever its magnitude is below 0.25.

    There is a block for every 128 elements.
    """
    x = floats(rng, _odd(rng, 200, 600))
    return Case(grid=cdiv(len(x), 128), inputs=dict(x=x), outputs=dict(out=x * (abs(x) >= 0.25)))


@define(
    starter="""
    def warmest(readings, out):
        i = pg.block_id()
        tile = pg.load(readings, (i, 0), (8, 64))
        pg.store(out, (i,), pg.max(tile, axis=1))
    """,
    hints=[
        "No reading is 0. Where does that value come from?",
        "`pg.load` takes a `fill=` for what lies outside the array. Choose one that cannot win.",
        'No reading is below `float("-inf")`.',
    ],
)
def warmest(rng: Rng) -> Case:
    """Mend this kernel. Each row of `readings` has up to 64 temperatures from one weather station,
    and `out` should get the highest in each row. It works in summer.

    There is a block for every 8 rows.
    """
    rows = _odd(rng, 17, 45)
    readings = floats(rng, rows, _odd(rng, 20, 63), low=-15, high=-1)
    readings[rng.integers(1, rows, rows // 2)] += 20
    return Case(
        grid=cdiv(rows, 8), inputs=dict(readings=readings), outputs=dict(out=readings.max(axis=1))
    )


@define(
    hints=[
        "The squared distance from `p` to `q` is `p.p + q.q - 2 p.q`, and `pg.dot(p, q.T)` gives "
        "the last term for every pair.",
        "Loop over `pg.cdiv(p.shape[1], 16)` pairs of 32 by 16 tiles, and add up all three terms. "
        "The zeros past an edge add nothing.",
        "`pg.sum(t * t, axis=1)` has a value for each row. Broadcast it with `[:, None]` for `p`, "
        "and `[None, :]` for `q`.",
    ]
)
def distances(rng: Rng) -> Case:
    """Each row of `p` and of `q` is a point, in any number of dimensions. Store the squared
    distance from `p[i]` to `q[j]` in `out[i, j]`.

    Each block has 32 by 32 elements of `out`. Axis 0 of the grid runs down the rows of `p`, and
    axis 1 down those of `q`. `pg.zeros(shape)` makes a tile, and `pg.dot(a, b)` is the matrix
    product of two. `.T` and `[:, None]` work as in NumPy.
    """
    m, n, k = _odd(rng, 33, 63), _odd(rng, 65, 95), _odd(rng, 17, 47)
    p, q = floats(rng, m, k), floats(rng, n, k)
    return Case(
        grid=(cdiv(m, 32), cdiv(n, 32)),
        inputs=dict(p=p, q=q),
        outputs=dict(out=np.square(p[:, np.newaxis] - q).sum(axis=2)),
        tolerance=1e-3,
    )
