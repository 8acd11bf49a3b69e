"""Three kernels compute `out = a @ b`, where `a` is `m` by `k` and `b` is `k` by `n`. The
arithmetic stays the same, and each moves less data than the one before. Blocks are 16 by 16
threads, and axis 0 of the grid runs across the columns of `out`. All three sizes are ragged.
"""

from __future__ import annotations

from playground.course.puzzles.case import Array, Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


def _product(a: Array, b: Array, side: int, **budget: int) -> Case:
    """The case for `a @ b`, in which a block computes `side` by `side` elements.

    Each puzzle has more blocks across than down, so that a kernel with swapped axes fails.
    """
    return Case(
        grid=(cdiv(b.shape[1], side), cdiv(len(a), side)),
        block=(16, 16),
        inputs=dict(a=a, b=b),
        outputs=dict(out=a @ b),
        budget=budget,
    )


@define(
    hints=[
        "The thread at `(col, row)` walks along row `row` of `a` and down column `col` of `b`.",
        "Keep the sum in a variable that starts at 0.0, and store it after the loop.",
    ]
)
def product(rng: Rng) -> Case:
    """Compute `out = a @ b`, with a thread for each element of `out`.

    Budget: each element of `out` is stored once.
    """
    m, k, n = ragged(rng, 16, 10, 31), ragged(rng, 16, 10, 40), ragged(rng, 16, 33, 40)
    return _product(floats(rng, m, k), floats(rng, k, n), 16, global_store_bytes=4 * m * n)


@define(
    hints=[
        "Go along `k` 16 at a time. Each thread copies one element of `a` and one of `b` into two "
        "shared 16 by 16 tiles, and then uses a row of one and a column of the other.",
        "Put 0 in a slot that lies past an edge. A thread with no output still has slots to fill.",
        "Each iteration needs two barriers: one before the tiles are read, and one before they are "
        "refilled.",
    ]
)
def product_shared(rng: Rng) -> Case:
    """Compute `out = a @ b` again. The 16 threads in a row of a block all want the same row of `a`,
    so let them share it, and likewise the columns of `b`.

    Budget: a block loads its 16 rows of `a` and 16 columns of `b` once, and passes two barriers for
    every 16 steps along `k`. No bank conflicts.
    """
    m, k, n = ragged(rng, 16, 20, 31), ragged(rng, 16, 20, 44), ragged(rng, 16, 33, 44)
    blocks, iterations = cdiv(m, 16) * cdiv(n, 16), cdiv(k, 16)
    return _product(
        floats(rng, m, k),
        floats(rng, k, n),
        16,
        global_load_bytes=blocks * iterations * 2 * 256 * 4,
        barriers=blocks * iterations * 2,
        bank_conflicts=0,
    )


@define(
    hints=[
        "Give the thread at `(x, y)` rows `y` and `y + 16`, and columns `x` and `x + 16`. The "
        "shared tiles are 32 by 16 and 16 by 32.",
        "At each step, read two values of `a` and two of `b` into variables. They make four "
        "products.",
        "Keep the four sums in four variables, or in a list. Each needs its own guard at the end.",
    ]
)
def product_registers(rng: Rng) -> Case:
    """Compute `out = a @ b` once more. Each block now has 32 by 32 elements of `out`, so each
    thread has four. Use every value that a thread reads from shared memory twice.

    Budget: a block loads its 32 rows of `a` and 32 columns of `b` once, and a thread reads four
    values from shared memory for each step along `k`. For both, `k` is rounded up to a multiple of
    32.
    """
    m, k, n = ragged(rng, 32, 50, 63), ragged(rng, 32, 50, 63), ragged(rng, 32, 82, 95)
    steps = cdiv(m, 32) * cdiv(n, 32) * 32 * cdiv(k, 32)
    return _product(
        floats(rng, m, k),
        floats(rng, k, n),
        32,
        global_load_bytes=steps * 64 * 4,
        shared_load_bytes=steps * 256 * 4 * 4,
    )
