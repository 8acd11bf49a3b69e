"""Threads combine values quickly by halving the work at each step. Within a warp they need no
memory for it: `pg.shuffle_down(v, n)`, `pg.shuffle_up(v, n)` and `pg.shuffle_xor(v, n)` give a lane
the `v` of another lane, which must make the same call. A *wavefront* is one pass through the banks
of shared memory, so a budget of none rules that memory out.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats, ints, pieces
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


@define(
    hints=[
        "Keep two shared arrays, of lows and of highs. Fold the upper half of each onto its lower "
        "half, and repeat eight times with a barrier before each.",
        "With `half = 128 >> step`, a thread `t < half` combines slots `t` and `t + half`.",
        "A thread past the end must offer a value that cannot win. 0 can win, but a copy of the "
        "last element changes nothing.",
    ],
    trials=8,  # So that both signs nearly always come up.
)
def spread(rng: Rng) -> Case:
    """Each block of 256 threads has 256 readings from `x`, or fewer at the end. Store its highest
    reading minus its lowest in `out[pg.block_id()]`.

    Budget for each block: 256 loads, 9 barriers, and 120 wavefronts, which is too few for one
    thread to visit every reading. No bank conflicts or atomics.
    """
    x = floats(rng, ragged(rng, 256, 520, 1000), low=10, high=50) * int(rng.choice([-1, 1]))
    blocks = cdiv(len(x), 256)
    return Case(
        grid=blocks,
        block=256,
        inputs=dict(x=x),
        outputs=dict(out=np.array([np.ptp(each) for each in pieces(x, 256)])),
        budget=dict(
            global_load_requests=8 * blocks,
            barriers=9 * blocks,
            shared_wavefronts=120 * blocks,
            bank_conflicts=0,
            atomics=0,
        ),
    )


@define(
    hints=[
        "Lane `t` adds up the squares of columns `t`, `t + 32`, `t + 64` and so on.",
        "Then `total += pg.shuffle_down(total, n)` for `n` of 16, 8, 4, 2 and 1 leaves the sum in "
        "lane 0.",
        "A lane with no column still takes part in the shuffles, with a total of 0.",
    ]
)
def lengths(rng: Rng) -> Case:
    """Store the length of each row of `vectors` in `out`: the square root, `pg.sqrt`, of the
    sum of its squares.

    There is a block of one warp for each row, and a row may have more or fewer than 32 columns.
    Budget: a warp loads 32 columns with each request, and uses no shared memory or atomics.
    """
    rows, cols = int(rng.integers(5, 20)), ragged(rng, 32, 3, 110)
    vectors = floats(rng, rows, cols)
    return Case(
        grid=rows,
        block=32,
        inputs=dict(vectors=vectors),
        outputs=dict(out=np.linalg.norm(vectors, axis=1)),
        budget=dict(global_load_requests=rows * cdiv(cols, 32), shared_wavefronts=0, atomics=0),
    )


@define(
    hints=[
        "A warp has 32 days, so its ballot is one word of `out`.",
        "Vote `i < len(rain) and rain[i] > 0`, and let lane 0 store the word.",
        "The word is `out[i // 32]`. A warp that lies wholly past the end has none.",
    ]
)
def rainy_days(rng: Rng) -> Case:
    """Pack a calendar into bits: bit `k` of `out[w]` is 1 if `rain[32 * w + k]` is above zero. Bits
    past the last day are 0. `pg.ballot(condition)` gives every lane of a warp the same word, in
    which bit `k` is lane `k`'s condition.

    Blocks have 128 threads, with a thread for each day. Budget: one load request for each warp, and
    no shared memory or atomics.
    """
    rain = floats(rng, ragged(rng, 32, 140, 500), low=-9, high=9).clip(0)
    words = [sum(1 << int(k) for k in np.flatnonzero(each)) for each in pieces(rain, 32)]
    blocks = cdiv(len(rain), 128)
    return Case(
        grid=blocks,
        block=128,
        inputs=dict(rain=rain),
        outputs=dict(out=np.array(words, np.uint32)),
        budget=dict(global_load_requests=4 * blocks, shared_wavefronts=0, atomics=0),
    )


@define(
    hints=[
        "After looking 1 lane back, a lane knows the best of 2 jumps. How far should it look next?",
        "Take the `max` with `pg.shuffle_up(best, n)` for `n` of 1, 2, 4, 8 and 16.",
    ]
)
def personal_best(rng: Rng) -> Case:
    """Each row of `jumps` is one athlete's season, of at most 32 jumps. Store in `out[row, k]` the
    longest of that row's jumps 0 to `k`. A running result like this is called a scan.

    There is a block of one warp for each row. Budget: one load request for each warp, and no shared
    memory or atomics.
    """
    rows, cols = int(rng.integers(6, 14)), ragged(rng, 32, 24, 31)
    jumps = floats(rng, rows, cols, low=5, high=8)
    jumps[0, 0] = 8.5  # A record that has to travel the whole row.
    return Case(
        grid=rows,
        block=32,
        inputs=dict(jumps=jumps),
        outputs=dict(out=np.maximum.accumulate(jumps, axis=1)),
        budget=dict(global_load_requests=rows, shared_wavefronts=0, atomics=0),
    )


@define(
    hints=[
        "First scan each warp with `pg.shuffle_up`. A lane below `n` gets its own value back, and "
        "must not add it.",
        "Lane 31 then has its warp's total. Put the eight totals in shared memory.",
        "After one barrier, each thread adds the totals of the warps before its own.",
    ]
)
def balance(rng: Rng) -> Case:
    """Each row of `payments` is one account, with up to 256 payments in or out. Store the balance
    after each payment in `out`: the sum of the row up to and including it.

    There is a block of 256 threads for each row. Budget for each block: one load request for each
    warp, 2 barriers, and 96 wavefronts. No atomics.
    """
    rows, cols = int(rng.integers(2, 5)), ragged(rng, 32, 100, 255)
    payments = ints(rng, rows, cols, low=-99, high=100)
    return Case(
        grid=rows,
        block=256,
        inputs=dict(payments=payments),
        outputs=dict(out=payments.cumsum(axis=1, dtype=np.int32)),
        budget=dict(
            global_load_requests=8 * rows, barriers=2 * rows, shared_wavefronts=96 * rows, atomics=0
        ),
    )
