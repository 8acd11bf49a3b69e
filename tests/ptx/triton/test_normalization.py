"""Softmax and layer norm."""

import numpy as np
import pytest

from tests.ptx.triton.launcher import assert_close, normal, tl, triton


@triton.jit
def softmax_of_row(x, out, row, width, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    logits = tl.load(x + row * width + j, j < width, other=float("-inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(out + row * width + j, weights / tl.sum(weights), j < width)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    softmax_of_row(x, out, tl.program_id(0), width, BLOCK)


@triton.jit
def persistent_softmax(x, out, rows, width, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=3):
        softmax_of_row(x, out, row, width, BLOCK)


def expected_softmax(x):
    weights = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("width", "block", "warps"), [(781, 1024, 4), (20, 32, 8)])
def test_softmax(launch, width, block, warps):
    x = 5 * normal(5, width)
    out = np.zeros_like(x)
    launch(softmax, 5, x, out, width, BLOCK=block, num_warps=warps)
    assert_close(out, expected_softmax(x), 1e-6)


@pytest.mark.parametrize(("width", "block"), [(400, 512), (51, 64)])
def test_persistent_softmax(launch, width, block):
    x = 5 * normal(14, width)
    out = np.zeros_like(x)
    assert "cp.async" in launch(persistent_softmax, 3, x, out, 14, width, BLOCK=block)
    assert_close(out, expected_softmax(x), 1e-6)


@triton.jit
def layer_norm(x, gain, bias, out, means, scales, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x, out = x + row * width, out + row * width
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)
        values = tl.load(x + j, j < width, other=0).to(tl.float32)
        sums += values
        squares += values * values
    mean = tl.sum(sums) / width
    scale = 1 / tl.sqrt(tl.sum(squares) / width - mean * mean + 1e-5)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    for start in range(0, width, BLOCK):
        j = start + tl.arange(0, BLOCK)
        inside = j < width
        unit = (tl.load(x + j, inside).to(tl.float32) - mean) * scale
        tl.store(out + j, unit * tl.load(gain + j, inside) + tl.load(bias + j, inside), inside)


@triton.jit
def layer_norm_backward(
    x, gain, dy, means, scales, dx, partial, locks, width, GROUPS: tl.constexpr, BLOCK: tl.constexpr
):
    """Rows take turns, under a lock, to add their share of the gain's gradient to their group's."""
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    inside, at = j < width, row * width + j
    scale = tl.load(scales + row)
    unit = tl.where(inside, (tl.load(x + at, inside) - tl.load(means + row)) * scale, 0)
    upstream = tl.load(dy + at, inside, other=0).to(tl.float32)
    pull = upstream * tl.load(gain + j, inside, other=0)
    correction = (unit * tl.sum(unit * pull) + tl.sum(pull)) / width
    tl.store(dx + at, (pull - correction) * scale, inside)

    group = row % GROUPS
    lock, started, total = locks + group, locks + GROUPS + group, partial + group * width + j
    share = upstream * unit
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(started):
        share += tl.load(total, inside)
    tl.store(total, share, inside)
    tl.debug_barrier()
    tl.store(started, 1)
    tl.atomic_xchg(lock, 0)


@triton.jit
def sum_groups(partial, out, width, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(partial + tl.arange(0, GROUPS)[:, None] * width + j, (j < width)[None, :])
    tl.store(out + j, tl.sum(tile, 0), j < width)


@pytest.mark.parametrize("width", [400, 333])
def test_layer_norm_forward_and_backward(launch, width):
    rows, groups = 12, 4
    x, dy = (normal(rows, width, dtype=np.float16, seed=seed) for seed in (1, 2))
    gain, bias = normal(2, width, dtype=np.float16)
    out, dx, (means, scales) = np.zeros_like(x), np.zeros_like(x), np.zeros((2, rows), np.float32)
    partial, d_gain = np.full((groups, width), np.nan, np.float32), np.zeros(width, np.float32)
    locks = np.zeros(2 * groups, np.int32)
    launch(layer_norm, rows, x, gain, bias, out, means, scales, width, BLOCK=256)
    args = x, gain, dy, means, scales, dx, partial, locks, width
    launch(layer_norm_backward, rows, *args, GROUPS=groups, BLOCK=512)
    launch(sum_groups, triton.cdiv(width, 128), partial, d_gain, width, GROUPS=groups, BLOCK=128)

    x, dy = x.astype(np.float64), dy.astype(np.float64)
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    unit, pull = (x - x.mean(axis=1, keepdims=True)) / deviation, dy * gain
    correction = unit * (unit * pull).mean(axis=1, keepdims=True) + pull.mean(axis=1, keepdims=True)
    assert_close(out, unit * gain + bias, 1e-3)
    assert_close(dx, (pull - correction) / deviation, 1e-3)
    assert_close(d_gain, (dy * unit).sum(axis=0), 1e-4)
