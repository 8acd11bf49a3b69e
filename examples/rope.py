"""Rotary position embedding (RoPE): how Llama and most later language models mark a token's place.

A query's or a key's features are taken in pairs, and each pair is rotated by an angle in proportion
to the token's position. The product of a query and a key then depends only on their distance.

Models differ in which features make a pair. GPT-J pairs neighbours, and GPT-NeoX pairs each feature
in the first half with the same one in the second. Either way, two slices take the pairs apart.
"""

import numpy as np

import playground as pg

TOKENS = 16  # For each block.


@pg.tile_kernel
def rope(x, cos, sin, out, HEAD: pg.Const[int], NEIGHBOURS: pg.Const[bool]):
    head, block = pg.block_id(0), pg.block_id(1)
    features = pg.load(x[head], (block, 0), (TOKENS, HEAD)).astype(pg.f32)
    c = pg.load(cos, (block, 0), (TOKENS, HEAD // 2))
    s = pg.load(sin, (block, 0), (TOKENS, HEAD // 2))
    if NEIGHBOURS:
        a, b = features[:, ::2], features[:, 1::2]
        rotated = pg.stack((a * c - b * s, a * s + b * c), axis=-1).reshape(TOKENS, HEAD)
    else:
        a, b = features[:, : HEAD // 2], features[:, HEAD // 2 :]
        rotated = pg.concatenate((a * c - b * s, a * s + b * c), axis=-1)
    pg.store(out[head], (block, 0), rotated.astype(out.dtype))


def main():
    heads, length, size = 2, 37, 64
    x = np.random.default_rng(0).standard_normal((heads, length, size), np.float32)
    angles = np.arange(length)[:, None] * 10000.0 ** (-np.arange(0, size, 2) / size)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    out = np.empty_like(x)

    for neighbours in (True, False):
        rope[heads, pg.cdiv(length, TOKENS)](x, cos, sin, out, size, neighbours)

        # A pair is a complex number, and to rotate it is to multiply it by exp(i * angle).
        first = slice(0, None, 2) if neighbours else slice(size // 2)
        second = slice(1, None, 2) if neighbours else slice(size // 2, None)
        expected = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
        np.testing.assert_allclose(out[..., first] + 1j * out[..., second], expected, atol=1e-5)


if __name__ == "__main__":
    main()
