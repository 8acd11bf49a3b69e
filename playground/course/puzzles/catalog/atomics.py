"""No barrier joins two blocks. To share a result they use atomics, such as
`pg.atomic_add(array, index, value)`, which read and write an element in one unbroken step.
`pg.atomic_min` and `pg.atomic_max` take the same arguments, and all work on shared memory too.
Atomics on one element take turns, so a good kernel makes few of them.
"""

from __future__ import annotations

import numpy as np

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, ints
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


@define(
    starter="""
    def league(team, points, totals):
        i = pg.global_id()
        if i < len(team):
            totals[team[i]] += points[i]
    """,
    hints=[
        "`+=` is a read and then a write. What if two threads both read before either writes?",
        "`pg.atomic_add(totals, team[i], points[i])`",
    ],
)
def league(rng: Rng) -> Case:
    """Mend this kernel. In match `i`, team `team[i]` won `points[i]` points. Add them to `totals`,
    which already has last month's points.

    Blocks have 128 threads, with a thread for each match.
    """
    n, teams = ragged(rng, 128, 150, 500), int(rng.integers(8, 21))
    team, points = ints(rng, n, high=teams), ints(rng, n, low=1, high=4)
    totals = ints(rng, teams, high=50)
    return Case(
        grid=cdiv(n, 128),
        block=128,
        inputs=dict(team=team, points=points, totals=totals),
        outputs=dict(totals=totals + np.bincount(team, points, teams).astype(np.int32)),
    )


@define(
    hints=[
        "Give each block 26 counters of its own, in shared memory.",
        "Shared memory does not start at zero. Clear, count and add to `counts`, with a barrier "
        "between each step and the next.",
    ]
)
def letters(rng: Rng) -> Case:
    """`text` holds letters as the numbers 0 to 25. Count each letter into `counts`, which starts at
    zero.

    Blocks have 256 threads, with a thread for each letter of the text. Budget: each letter is
    loaded once, and a block makes at most 26 atomics on global memory, of 4 bytes each.
    """
    text = ints(rng, ragged(rng, 256, 600, 1500), high=26)
    blocks = cdiv(len(text), 256)
    return Case(
        grid=blocks,
        block=256,
        inputs=dict(text=text, counts=np.zeros(26, np.int32)),
        outputs=dict(counts=np.bincount(text, minlength=26).astype(np.int32)),
        budget=dict(global_atomic_bytes=26 * 4 * blocks, global_load_bytes=text.nbytes),
    )


@define(
    hints=[
        "`pg.atomic_min(first, 0, i)` gives the right answer, but too many threads would call it.",
        "Find each block's earliest alarm first. Each thread can put its index in shared memory, "
        "or `len(levels)` if it has no alarm.",
        "After a barrier, let one thread find the lowest of the 128, and make the block's atomic.",
    ]
)
def first_alarm(rng: Rng) -> Case:
    """Find the lowest index at which `levels` is above `limit`, and leave it in `first[0]`. That
    starts as `len(levels)`, which stands for no alarm.

    Blocks have 128 threads, with a thread for each level. Budget: one load request and at most one
    atomic for each warp, whether on global or on shared memory.
    """
    n, limit = ragged(rng, 32, 400, 700), int(rng.integers(50, 70))
    levels, first = ints(rng, n, high=2 * limit), int(rng.integers(1, 250))
    levels[:first] = levels[:first].clip(0, limit)
    levels[first] = limit + 1
    blocks = cdiv(n, 128)
    return Case(
        grid=blocks,
        block=128,
        inputs=dict(levels=levels, limit=limit, first=np.array([n], np.int32)),
        outputs=dict(first=np.array([first], np.int32)),
        budget=dict(atomics=4 * blocks, global_load_requests=4 * blocks),
    )
