"""Matrix descriptors: where wgmma and tcgen05 find an operand in shared memory.

    bits 0-13   start address / 16        bits 49-51   base offset
    bits 16-29  leading offset / 16       bits 62-63   swizzle: none, 128, 64 or 32 bytes
    bits 32-45  stride offset / 16

An operand is `rows` (M or N) by 32 bytes of K. It is built of *atoms*: 8 lines one after another,
each as long as the swizzle, or 16 bytes with none. A line runs along K if the operand is K-major,
and along M or N if not. The ISA's "canonical layouts" then give these steps between atoms:

                            along M or N    along K
    K-major, swizzled       stride          (32 bytes fit in one line)
    MN-major, swizzled      leading         stride
    either, not swizzled    stride          leading

A swizzle's pattern repeats every 1,024 bytes at most. The base offset says where in those it
starts, in units of 128 bytes.
"""

from __future__ import annotations

import functools

import numpy as np

from playground.sim.hardware.tensor_maps import CHUNK, swizzled
from playground.sim.values import Ints

_SPANS = 0, 128, 64, 32


@functools.lru_cache(maxsize=1024)
def offsets(descriptor: int, rows: int, transposed: bool, k: int = 16) -> Ints:
    """Where each 16 bytes are: shape (rows, 2) if K-major, and a row for each of `k` if not."""
    start, leading, stride = ((descriptor >> bit & 0x3FFF) * CHUNK for bit in (0, 16, 32))
    span = _SPANS[descriptor >> 62 & 3]
    line_bytes = span or CHUNK
    lines = np.arange(k if transposed else rows)[:, None]
    along = np.arange(rows * 2 // k if transposed else 2) * CHUNK
    across_step, along_step = (leading, stride) if transposed and not span else (stride, leading)
    within = lines % 8 * line_bytes + along % line_bytes
    plain = start + lines // 8 * across_step + along // line_bytes * along_step + within
    base = (descriptor >> 49 & 7) * 128
    return swizzled(plain - base, span) + base
