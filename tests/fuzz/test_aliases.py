"""Arguments that overlap, or are misaligned, must behave as if they were used in place.

Three views of different dtypes and strides lie in one buffer. Each thread has a row of the buffer
to itself, so the order of the threads does not matter, and NumPy can run them one by one.
"""

import itertools
import random
import types

import numpy as np
import pytest

import playground as pg
from tests.fuzz import kit
from tests.kit import ANY_GPU

COLUMNS = 4
ROW_BYTES = 128


def draw_source(rng):
    lines = ["def program(a, b, c):", "t = pg.global_id()", "if t >= len(a):", "    return"]
    for _ in range(rng.randint(2, 5)):
        to, left, right = rng.choices("abc", k=3)
        i, j = rng.choices(range(COLUMNS), k=2)
        if rng.random() < 0.5:
            lines += [f"for k in range({COLUMNS}):"]
            lines += [f"    {to}[t, k] = cast({to}, pg.i64({left}[t, {COLUMNS - 1} - k]) + k + 1)"]
        else:
            value = f"pg.i64({left}[t, {i}]) * 3 + pg.i64({right}[t, {j}])"
            lines += [f"{to}[t, {rng.randrange(COLUMNS)}] = cast({to}, {value})"]
    return "\n    ".join([*lines, ""])


def draw_layouts(rng):
    """The dtype, offset and strides of each view, in bytes."""
    layouts, skew = [], rng.choice([0, 0, 0, 1])
    for _ in range(3):
        dtype = np.dtype(rng.choice(["u1", "i2", "u2", "i4", "i4", "i8"]))
        offset = ROW_BYTES // 2 + dtype.itemsize * rng.randint(-1, 0) + rng.choice([0, 0, 0, 1])
        stride = dtype.itemsize * rng.choice([1, 1, 2, -1, 0])
        fresh = dtype, offset, (ROW_BYTES + skew, stride)
        layouts.append(rng.choice([fresh, fresh, *layouts]))
    return layouts


def views(buffers, layouts, rows):
    return [
        np.ndarray((rows, COLUMNS), dtype, buffer, offset, strides)
        for buffer, (dtype, offset, strides) in zip(buffers, layouts, strict=True)
    ]


def evaluate(source, arrays):
    def cast(array, value):
        return value.astype(array.dtype)

    for thread in range(len(arrays[0])):
        numpy_pg = types.SimpleNamespace(i64=np.int64, global_id=lambda thread=thread: thread)
        namespace = {"pg": numpy_pg, "cast": cast}
        exec(source, namespace)
        with np.errstate(over="ignore"):
            namespace["program"](*arrays)


def can_be_aligned(arrays):
    """Whether moving their buffer by a few bytes would align them all."""
    if any(a.ctypes.data % 16 == 0 and a.strides[-1] == a.itemsize for a in arrays):
        return False  # The code may rely on rows that start on 16 bytes, so these cannot move.
    return any(
        all(n % a.itemsize == 0 for a in arrays for n in (a.ctypes.data + shift, *a.strides))
        for shift in range(8)
    )


def may_be_refused(arrays):
    """A misaligned view has to be copied, and a copy may be unable to share bytes as it did."""
    pairs = itertools.permutations(arrays, 2)
    overlaps = any(not a.flags.aligned and np.shares_memory(a, b) for a, b in pairs)
    return overlaps and not can_be_aligned(arrays)


def check(seed, folder, targets):
    rng = random.Random(seed)
    source, layouts, rows = draw_source(rng), draw_layouts(rng), rng.choice([1, 5, 70])
    print(source, layouts, rows)
    kernel = pg.kernel(kit.define(source, folder, pg=pg, cast=lambda array, value: value))
    start = np.random.default_rng(seed).integers(0, 256, (3, (rows + 1) * 2 * ROW_BYTES), np.uint8)
    # Separate buffers come first, so that a launch which remembers its last verdict is caught.
    for target, owners in itertools.product(targets, [(0, 1, 2), (0, 0, 0)]):
        expected, got = start.copy(), start.copy()
        evaluate(source, views([expected[k] for k in owners], layouts, rows))
        arrays = views([got[k] for k in owners], layouts, rows)
        try:
            kernel.on(target)[pg.cdiv(rows, 32), 32](*arrays)
        except pg.LaunchError:
            if not may_be_refused(arrays):
                raise
            expected = start
        np.testing.assert_array_equal(got, expected, f"{target}, buffers {owners}")


@pytest.mark.parametrize("seed", kit.seeds(12))
def test_views_behave_as_in_numpy(tmp_path, seed):
    check(seed, tmp_path, ["cpu", *kit.simulators(seed)])


@ANY_GPU
@pytest.mark.parametrize("seed", kit.seeds(12))
def test_their_copies_on_a_gpu_do_too(tmp_path, seed):
    check(seed, tmp_path, ["cuda"])
