"""Sorts and scans of tiles on the CPU.

A kernel uses all the cores, and NumPy's sort uses one.
"""

import functools

import harness
import numpy as np

import playground as pg


@pg.tile_kernel
def sort_rows(x, out):
    row = (pg.block_id(), 0)
    pg.store(out, row, pg.sort(pg.load(x, row, (1, 1024))))


@pg.tile_kernel
def by_cumsum(x, out, shape: pg.Const, axis: pg.Const[int]):
    place = (pg.block_id(), 0)
    pg.store(out, place, pg.cumsum(pg.load(x, place, shape), axis))


@pg.tile_kernel
def by_scan(x, out, shape: pg.Const, axis: pg.Const[int]):
    place = (pg.block_id(), 0)
    pg.store(out, place, pg.scan(pg.load(x, place, shape), axis, lambda a, b: a + b))


def random_rows():
    shape = (harness.size(4096, smoke=16), 1024)
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def sorting():
    x = random_rows()
    ours, theirs = np.empty((2, *x.shape), np.float32)

    def in_numpy():  # As np.sort does, but with no new array to allocate.
        theirs[...] = x
        theirs.sort()

    run = functools.partial(sort_rows[len(x)], x, ours)
    yield harness.compare("`pg.sort`, 4096 rows of 1024", run, {"NumPy": in_numpy}, bar=0.5)
    np.testing.assert_array_equal(ours, theirs)


def scans():
    x = random_rows()
    ours, theirs = np.empty((2, *x.shape), np.float32)
    for shape, axis in (((1, 1024), 1), ((16, 1024), 1), ((16, 1024), 0)):
        blocks = len(x) // shape[0]
        yield harness.compare(
            f"`pg.scan` by an add, along axis {axis} of {shape[0]}x{shape[1]} tiles",
            functools.partial(by_scan[blocks], x, ours, shape, axis),
            {"`pg.cumsum`": functools.partial(by_cumsum[blocks], x, theirs, shape, axis)},
            bar=0.9,
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


if __name__ == "__main__":
    with pg.use("cpu"):
        harness.main(sorting, scans)
