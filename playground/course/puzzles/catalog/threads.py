"""Every thread runs the same function. All that tells them apart is their position:
`pg.thread_id()` within a block, `pg.block_id()` within the grid, and `pg.global_id()` overall.
A block has `pg.block_dim()` threads, and the grid has `pg.grid_dim()` blocks. Python's `if`, `for`,
`len`, `min` and `max` all work in a kernel.

Edit a puzzle's cell and press **Shift+Enter**, and the checker launches your kernel. The threads
must share the work, and not each do all of it. So `out` has a *budget*, of four stores an element.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats, ints
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


def _four_stores_each(elements: int) -> dict[str, int]:
    """Stops a loop over all of `out` in every thread. That is no race, as all store one value."""
    return dict(global_store_bytes=4 * elements * np.float32().nbytes)


@define(
    hints=[
        "There is no loop to write. Each thread stores one number.",
        "`pg.thread_id()` is 0 in the first thread, 1 in the second, and so on.",
        "Thread `t` stores `2 * t + 1` in `out[t]`.",
    ]
)
def odd_numbers(rng: Rng) -> Case:
    """Fill `out` with 1, 3, 5, 7 and so on.

    There is one block, with a thread for each element.
    """
    n = ragged(rng, 32, 5, 60)
    out = np.arange(1, 2 * n, 2, dtype=np.int32)
    return Case(grid=1, block=n, outputs=dict(out=out), budget=_four_stores_each(n))


@define(
    hints=[
        "`pg.thread_id()` starts again from 0 in every block.",
        "Skip the threads of earlier blocks: there are `pg.block_id() * pg.block_dim()` of them. "
        "`pg.global_id()` does this sum for you.",
    ]
)
def fahrenheit(rng: Rng) -> Case:
    """Convert temperatures: multiply each element of `celsius` by 1.8, add 32, and store it in
    `out`.

    There are several blocks, whose size varies. Together they have a thread for each element.
    """
    blocks, threads = int(rng.integers(2, 7)), ragged(rng, 32, 20, 100)
    celsius = floats(rng, blocks * threads, low=-30, high=40)
    return Case(
        grid=blocks,
        block=threads,
        inputs=dict(celsius=celsius),
        outputs=dict(out=celsius * 1.8 + 32),
        budget=_four_stores_each(len(celsius)),
    )


@define(
    hints=[
        "The last block has threads to spare. They must touch neither array.",
        "`len(x)` works in a kernel. Put the store under `if i < len(x):`.",
        "Element `i` of `out` comes from `x[len(x) - 1 - i]`.",
    ]
)
def mirror(rng: Rng) -> Case:
    """Copy `x` into `out` backwards.

    Blocks have 128 threads. From here on sizes are ragged: they do not divide evenly into blocks,
    so there are more threads than elements.
    """
    x = floats(rng, ragged(rng, 128, 50, 600))
    return Case(
        grid=cdiv(len(x), 128),
        block=128,
        inputs=dict(x=x),
        outputs=dict(out=x[::-1]),
        budget=_four_stores_each(len(x)),
    )


@define(
    starter="""
    def gaps(times, out):
        i = pg.global_id()
        if i < len(times):
            out[i] = times[i] - times[i - 1]
    """,
    hints=[
        "Five buses have four gaps between them. Which two buses does `out[0]` compare?",
        "Look forwards, to `times[i + 1]`, and guard with the length of the shorter array.",
    ],
)
def gaps(rng: Rng) -> Case:
    """Mend this kernel. `times` says when each bus came, and `out[i]` should be the wait from bus
    `i` to the next one. So `out` is one element shorter than `times`.

    Blocks have 128 threads.
    """
    times = np.cumsum(ints(rng, ragged(rng, 128, 50, 400), low=1, high=30), dtype=np.int32)
    return Case(
        grid=cdiv(len(times), 128),
        block=128,
        inputs=dict(times=times),
        outputs=dict(out=np.diff(times)),
        budget=_four_stores_each(len(times) - 1),
    )


@define(
    hints=[
        "There are spare threads along both axes, so the row and the column each need a guard.",
        "The last column of `image` becomes the first row of `out`.",
        "`image[row, col]` goes to `out[cols - 1 - col, row]`, where `rows, cols = image.shape`.",
    ]
)
def quarter_turn(rng: Rng) -> Case:
    """Turn `image` a quarter turn anticlockwise, as `np.rot90` does: its top right corner becomes
    the top left corner of `out`.

    Blocks and grids can have two axes. Here blocks are 16 by 16 threads, and the grid covers
    `image`: `pg.global_id(0)` counts across its columns, and `pg.global_id(1)` down its rows.
    `image.shape` and `image[row, col]` work as in NumPy.
    """
    rows, cols = ragged(rng, 16, 9, 30), ragged(rng, 16, 33, 60)
    image = ints(rng, rows, cols, high=256)
    return Case(
        grid=(cdiv(cols, 16), cdiv(rows, 16)),
        block=(16, 16),
        inputs=dict(image=image),
        outputs=dict(out=np.rot90(image)),
        budget=_four_stores_each(image.size),
    )


@define(
    hints=[
        "Each thread needs a loop. How far should it step, so that no two threads meet?",
        "The grid has `pg.grid_dim() * pg.block_dim()` threads. Step by that many.",
        "`for i in range(pg.global_id(), len(x), step):` is its own guard.",
    ],
    trials=8,  # So that a step which suits only one size of grid is seldom lucky.
)
def clip(rng: Rng) -> Case:
    """Change `x` in place: an element above `limit` becomes `limit`, and one below `-limit` becomes
    `-limit`.

    There are only two or three blocks of 64 threads, and far more elements than that.
    """
    x, limit = floats(rng, ragged(rng, 64, 400, 760), low=-9, high=9), int(rng.integers(1, 4))
    return Case(
        grid=int(rng.integers(2, 4)),
        block=64,
        inputs=dict(x=x, limit=limit),
        outputs=dict(x=x.clip(-limit, limit)),
    )
