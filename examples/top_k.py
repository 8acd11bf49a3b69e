"""Top-k routing: how a mixture of experts chooses the few experts that will see each token.

A token has a score for every expert. The router keeps the K highest, and turns them into weights
that add up to 1 with a softmax.

A tile's width is a power of two, and the number of experts need not be. The load fills the rest of
each row with -inf, which is never chosen ahead of a real score.
"""

import math

import numpy as np

import playground as pg

TOKENS = 4  # For each block.


@pg.tile_kernel
def route(scores, weights, experts, WIDTH: pg.Const[int], K: pg.Const[int]):
    place = (pg.block_id(), 0)
    best, chosen = pg.topk(pg.load(scores, place, (TOKENS, WIDTH), fill=-math.inf), K)
    powers = pg.exp(best - best[:, :1])  # The largest comes first.
    pg.store(weights, place, powers / powers.sum(axis=1, keepdims=True))
    pg.store(experts, place, chosen)


def main():
    tokens, k = 10, 4
    scores = np.random.default_rng(0).standard_normal((tokens, 60), np.float32)
    weights, experts = np.empty((tokens, k), np.float32), np.empty((tokens, k), np.int64)

    route[pg.cdiv(tokens, TOKENS)](scores, weights, experts, 64, k)

    np.testing.assert_array_equal(experts, np.argsort(-scores, kind="stable")[:, :k])
    powers = np.exp(np.take_along_axis(scores, experts, axis=1))
    np.testing.assert_allclose(weights, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


if __name__ == "__main__":
    main()
