"""`pg.shared(shape)` makes an array of floats that all threads of a block share, and
`pg.shared(shape, pg.i32)` one of integers. It starts unwritten, and a thread can rely on what
another wrote only after a `pg.barrier()`. Its 4-byte words are dealt out to 32 *banks* in turn.
Lanes that want different words of one bank queue up, which is a *bank conflict*.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats, ints
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


@define(
    hints=[
        "Looking colours up in global memory scatters a warp over many sectors. Copy the table to "
        "`pg.shared(256)` first, an entry for each thread.",
        "Wait with `pg.barrier()` between the copy and the look-up.",
        "A thread past the end of `codes` still has its entry to copy. Guard only the look-up.",
    ]
)
def palette(rng: Rng) -> Case:
    """Look up each code in a table of 256 colours: `out[i] = colours[codes[i]]`.

    Blocks have 256 threads, with a thread for each code. Budget: the sectors of `codes` are loaded
    once, and those of `colours` once for each block.
    """
    n = ragged(rng, 256, 300, 900)
    colours, codes = floats(rng, 256), ints(rng, n, high=256)
    codes[-1] = 255  # The entry that a thread past the end would have copied.
    return Case(
        grid=cdiv(n, 256),
        block=256,
        inputs=dict(colours=colours, codes=codes),
        outputs=dict(out=colours[codes]),
        budget=dict(global_load_sectors=cdiv(n, 8) + 32 * cdiv(n, 256)),
    )


@define(
    hints=[
        "A block needs its own 128 samples and two more on each side, which are called its halo.",
        "Let slot `k` of `pg.shared(132)` hold sample `128 * pg.block_id() + k - 2`, with that "
        "index clamped to the array.",
        "`for k in range(t, 132, 128):` has the first four threads fill a second slot.",
    ]
)
def smooth(rng: Rng) -> Case:
    """Smooth a signal: `out[i]` is `(x[i-2] + 4*x[i-1] + 6*x[i] + 4*x[i+1] + x[i+2]) / 16`. An
    index before the start means the first sample, and one past the end means the last.

    Blocks have 128 threads. Budget: a block loads 132 samples, not five for each thread.
    """
    n = ragged(rng, 128, 200, 600)
    x, weights = floats(rng, n), np.array([1, 4, 6, 4, 1], np.float32) / 16
    return Case(
        grid=cdiv(n, 128),
        block=128,
        inputs=dict(x=x),
        outputs=dict(out=np.convolve(np.pad(x, 2, "edge"), weights, "valid")),
        budget=dict(global_load_bytes=132 * 4 * cdiv(n, 128)),
    )


@define(
    hints=[
        "Give the block an 18 by 18 shared array, with 0 wherever it hangs over the board's edge.",
        "The halo has four corners as well as four sides.",
        "Number the threads 0 to 255, and the slots 0 to 323. A thread fills every 256th slot, and "
        "`divmod(slot, 18)` says where that is.",
    ]
)
def life(rng: Rng) -> Case:
    """Play one step of Conway's Game of Life. A cell of `board` is 1 if it is alive, or else 0. It
    is alive in `out` if three of its eight neighbours are, or if it is alive and two of them are.
    Everything off the board is dead.

    Blocks are 16 by 16 threads, with axis 0 across the columns. Budget: a block loads 18 by 18
    cells.
    """
    rows, cols = ragged(rng, 16, 20, 40), ragged(rng, 16, 49, 60)
    board, grid = ints(rng, rows, cols, high=2), (cdiv(cols, 16), cdiv(rows, 16))
    around = np.lib.stride_tricks.sliding_window_view(np.pad(board, 1), (3, 3)).sum(axis=(2, 3))
    alive = (around == 3) | ((around == 4) & (board == 1))  # `around` counts the cell itself.
    return Case(
        grid=grid,
        block=(16, 16),
        inputs=dict(board=board),
        outputs=dict(out=alive.astype(np.int32)),
        budget=dict(global_load_bytes=18 * 18 * 4 * grid[0] * grid[1]),
    )


@define(
    hints=[
        "Read rows of `image` into a shared tile. After a barrier, write rows of `out`, which are "
        "columns of the tile.",
        "The thread at `(x, y)` writes `tile[x, y]`, which is another thread's pixel. So the store "
        "needs a guard of its own.",
        "A column of a 32 by 32 tile lies in one bank. With 33 columns it lies in all 32.",
    ]
)
def quick_turn(rng: Rng) -> Case:
    """Do `quarter_turn` again, so that both the loads and the stores run along rows.

    Blocks are 32 by 32 threads, with axis 0 across the columns of `image`. Budget: five sectors for
    each run of 32 pixels that is read or written, and no bank conflicts.
    """
    rows, cols = ragged(rng, 32, 40, 63), ragged(rng, 32, 65, 90)
    image = ints(rng, rows, cols, high=256)
    return Case(
        grid=(cdiv(cols, 32), cdiv(rows, 32)),
        block=(32, 32),
        inputs=dict(image=image),
        outputs=dict(out=np.rot90(image)),
        budget=dict(sectors=5 * (rows * cdiv(cols, 32) + cols * cdiv(rows, 32)), bank_conflicts=0),
    )


@define(
    starter="""
    def landslide(votes, out):
        t, town = pg.thread_id(), pg.global_id()
        tally = pg.shared((64, 8), pg.i32)
        if town < len(out):
            for party in range(8):
                tally[t, party] = 0
            for voter in range(votes.shape[0]):
                tally[t, votes[voter, town]] += 1
            out[town] = max([tally[t, party] for party in range(8)])
    """,
    hints=[
        "Padding will not do this time, since the votes decide which counter each lane wants.",
        "Find a layout in which all of a thread's counters lie in one bank, its own.",
        "Words that are a multiple of 32 apart share a bank. Swap the axes of `tally`.",
    ],
)
def landslide(rng: Rng) -> Case:
    """Mend this kernel. Each column of `votes` holds one town's votes for parties 0 to 7, and `out`
    gets the size of the winning vote in each town. A thread keeps its town's eight counters in
    shared memory, where they collide with those of other threads.

    Blocks have 64 threads. Budget: no bank conflicts, and each vote is loaded once.
    """
    towns = ragged(rng, 64, 70, 200)
    votes = ints(rng, int(rng.integers(10, 20)), towns, high=8)
    tallies = (votes[..., np.newaxis] == np.arange(8)).sum(axis=0, dtype=np.int32)
    return Case(
        grid=cdiv(towns, 64),
        block=64,
        inputs=dict(votes=votes),
        outputs=dict(out=tallies.max(axis=1)),
        budget=dict(bank_conflicts=0, global_load_bytes=votes.nbytes),
    )
