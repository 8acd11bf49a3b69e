"""A *warp* is 32 neighbouring threads, its *lanes*, which make each memory access together. Global
memory moves in *sectors* of 32 bytes, and an access pays for every sector that any lane touches.
From here on, most puzzles state a budget of their own, which a right answer must also keep to.
"""

from __future__ import annotations

from playground.course.puzzles.case import Case, ragged
from playground.course.puzzles.catalog.data import Rng, floats, ints
from playground.course.puzzles.puzzle import define
from playground.language.arithmetic import cdiv


@define(
    starter="""
    def crossfade(a, b, out):
        threads = pg.grid_dim() * pg.block_dim()
        share = pg.cdiv(len(out), threads)
        start = pg.global_id() * share
        for i in range(start, min(start + share, len(out))):
            out[i] = 0.25 * a[i] + 0.75 * b[i]
    """,
    hints=[
        "In one iteration of the loop, how far apart are the elements of lanes 0 and 1?",
        "A run for each thread suits a CPU. Here, deal the elements out in turn, like cards.",
    ],
)
def crossfade(rng: Rng) -> Case:
    """Mend this kernel. It mixes two signals correctly, but most of each sector that it moves goes
    unused.

    There are two blocks of 64 threads. Budget: each sector of each array moves once.
    """
    a, b = floats(rng, 2, ragged(rng, 128, 900, 1500))
    return Case(
        grid=2,
        block=64,
        inputs=dict(a=a, b=b),
        outputs=dict(out=0.25 * a + 0.75 * b),
        budget=dict(sectors=3 * cdiv(len(a), 8)),
    )


@define(
    starter="""
    def negative(image, out):
        row, col = pg.global_id(0), pg.global_id(1)
        if row < image.shape[0] and col < image.shape[1]:
            out[row, col] = 255 - image[row, col]
    """,
    hints=[
        "The lanes of a warp count along axis 0 first. The elements of a row are neighbours.",
        "Only the first line has to change.",
    ],
)
def negative(rng: Rng) -> Case:
    """Mend this kernel. It makes the negative of a square picture, and touches several times the
    sectors that it needs.

    Blocks are 16 by 16 threads. Budget: three sectors for each run of 16 pixels that is read or
    written, since a run may start in the middle of one.
    """
    n = ragged(rng, 16, 40, 70)
    image, side = ints(rng, n, n, high=256), cdiv(n, 16)
    return Case(
        grid=(side, side),
        block=(16, 16),
        inputs=dict(image=image),
        outputs=dict(out=255 - image),
        budget=dict(sectors=2 * 3 * n * side),
    )


@define(
    hints=[
        "Reading all the left samples touches every sector. So does reading all the right ones.",
        "One instruction can fetch up to 16 neighbouring bytes for each thread.",
        "`left, right = pg.load_vector(sound, (i, 0), 2)`",
    ]
)
def mono(rng: Rng) -> Case:
    """`sound` has a row for each moment, with a left and a right sample. Store their mean in `out`.

    Blocks have 128 threads, with a thread for each row. Budget: each sector of `sound` is loaded
    once. `pg.load_vector(array, index, count)` loads `count` neighbouring elements in one access.
    """
    n = ragged(rng, 128, 100, 600)
    sound = floats(rng, n, 2)
    return Case(
        grid=cdiv(n, 128),
        block=128,
        inputs=dict(sound=sound),
        outputs=dict(out=sound.mean(axis=1)),
        budget=dict(global_load_sectors=cdiv(n, 4)),
    )
