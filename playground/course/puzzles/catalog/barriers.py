"""A kernel with a race can be right a million times and then wrong. The checker does not wait for
bad luck: it reports any two accesses that nothing puts in order, even if the answer came out right.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats, ints, pieces
from playground.course.puzzles.puzzle import define


@define(
    starter="""
    def standings(scores, out):
        heat, t = pg.block_id(), pg.thread_id()
        everyone = pg.shared(pg.block_dim(), pg.i32)
        everyone[t] = scores[heat, t]
        place = 1
        for other in range(pg.block_dim()):
            place += everyone[other] > everyone[t]
        out[heat, t] = place
    """,
    hints=[
        "What would a quick thread find in the slot of a slow one?",
        "One barrier is enough. It belongs between the last write and the first read.",
    ],
)
def standings(rng: Rng) -> Case:
    """Mend this kernel. Each row of `scores` is one heat of a contest. `out` should get each
    player's place in their heat: 1, plus the number of players with a higher score.

    There is a block for each heat, with a thread for each player. Budget: each score is loaded
    once, and a block passes one barrier.
    """
    heats, players = int(rng.integers(2, 5)), ragged(rng, 32, 40, 90)
    scores = ints(rng, heats, players, high=200)
    better = scores[:, np.newaxis, :] > scores[:, :, np.newaxis]
    return Case(
        grid=heats,
        block=players,
        inputs=dict(scores=scores),
        outputs=dict(out=1 + better.sum(axis=2, dtype=np.int32)),
        budget=dict(global_load_bytes=scores.nbytes, barriers=heats),
    )


@define(
    starter="""
    def rebase(prices, out):
        i = pg.global_id()
        opening = pg.shared(1)
        if i < len(prices):
            if pg.thread_id() == 0:
                opening[0] = prices[i]
            pg.barrier()
            out[i] = 100 * prices[i] / opening[0]
    """,
    hints=[
        "A barrier is a meeting, not a signal. In the last block, who comes to this one?",
        "Every thread of the block must reach the same `pg.barrier()`, so move it out of the "
        "guard.",
    ],
)
def rebase(rng: Rng) -> Case:
    """Mend this kernel. It should give each price as a percentage of the first price in its block,
    but it goes wrong in the last block.

    Blocks have 128 threads. Budget: each price is loaded once, and each block's first price once
    more.
    """
    prices = floats(rng, ragged(rng, 128, 150, 500), low=20, high=40)
    blocks = pieces(prices, 128)
    return Case(
        grid=len(blocks),
        block=128,
        inputs=dict(prices=prices),
        outputs=dict(out=np.concatenate([100 * each / each[0] for each in blocks])),
        budget=dict(global_load_bytes=4 * (len(prices) + len(blocks))),
    )


@define(
    starter="""
    def cooling_ring(heat, steps, out):
        t, n = pg.thread_id(), pg.block_dim()
        ring = pg.shared(n)
        ring[t] = heat[t]
        for _ in range(steps):
            pg.barrier()
            ring[t] = (ring[(t - 1) % n] + ring[t] + ring[(t + 1) % n]) / 3
        out[t] = ring[t]
    """,
    hints=[
        "A thread overwrites its cell while a neighbour may still want the old value.",
        "A second barrier, between the reads and the write, mends the race but breaks the budget.",
        "Keep two rings, `pg.shared((2, n))`. At step `k`, read ring `k % 2` and write the other.",
    ],
    trials=8,  # So that both an odd and an even number of steps nearly always come up.
)
def cooling_ring(rng: Rng) -> Case:
    """Mend this kernel. Heat spreads round a ring: at each of `steps` steps, every cell becomes the
    mean of itself and its two neighbours, all at the same moment.

    There is one block, with a thread for each cell. Budget: `steps + 1` barriers, and each cell is
    loaded from global memory once.
    """
    heat, steps = floats(rng, ragged(rng, 32, 40, 120), low=0, high=50), int(rng.integers(3, 9))
    ring = heat
    for _ in range(steps):
        ring = (np.roll(ring, 1) + ring + np.roll(ring, -1)) / 3
    return Case(
        grid=1,
        block=len(heat),
        inputs=dict(heat=heat, steps=steps),
        outputs=dict(out=ring),
        budget=dict(barriers=steps + 1, global_load_bytes=heat.nbytes),
    )
