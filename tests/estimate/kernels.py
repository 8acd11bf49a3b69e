"""Kernels whose cost can be worked out by hand."""

import numpy as np

import playground as pg

N = 2**24


def zeros(*shape, dtype=np.float32):
    """Its pages are never touched, so it can be as large as a GPU's arrays."""
    return np.zeros(shape, dtype)


@pg.kernel(checked=False)
def strided(x, y, stride: int):
    i = pg.global_id()
    y[i] = x[i * stride]


@pg.kernel(checked=False)
def copy_in_a_loop(x, y):
    for i in range(pg.global_id(), len(x), pg.grid_dim() * pg.block_dim()):
        y[i] = x[i]


@pg.kernel(checked=False)
def triangle(x, rows: int):
    total = x[0]
    for row in range(rows):
        for _ in range(row):
            total = pg.fma(total, total, total)
    x[0] = total


@pg.kernel(checked=False)
def read_shared(out, stride: int):
    tile, total = pg.shared(2048, pg.f32), pg.f32(0)
    tile[pg.thread_id()] = 1
    pg.barrier()
    for k in range(1000):
        total += tile[pg.thread_id() % 32 * stride + k]
    out[pg.global_id()] = total


@pg.kernel(checked=False)
def add_into(out, mask: int):
    pg.atomic_add(out, pg.global_id() & mask, 1.0)


@pg.kernel
def gather(x, indices, out):
    out[pg.global_id()] = x[indices[pg.global_id()]]


@pg.tile_kernel(checked=False)
def matmul(a, b, c):
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((128, 128), pg.f32)
    for k in range(pg.cdiv(a.shape[1], 64)):
        acc = pg.dot(pg.load(a, (i, k), (128, 64)), pg.load(b, (k, j), (64, 128)), acc)
    pg.store(c, (i, j), acc.astype(c.dtype))


def ptx(body, target="sm_80", version="7.8", directives=""):
    """A kernel of one pointer, which is in %d0. The thread's number is in %r0."""
    return f"""
        .version {version}
        .target {target}
        .address_size 64
        .visible .entry k(.param .u64 p) {directives} {{
            .reg .b32 %r<4>;
            .reg .b64 %d<4>;
            .reg .pred %p;
            ld.param.u64 %d0, [p];
            mov.u32 %r0, %tid.x;
            {body}
            ret;
        }}
    """
