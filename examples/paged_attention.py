"""Attention for one new token of each sequence, over a cache that is stored in pages.

A server keeps the keys and values of many sequences in one pool of equal pages, and a table says
which pages each sequence has. So sequences of any length share the memory, with no copying.

One block serves one sequence and one head of the cache. Several query heads share that head, so
they make the rows of a tile, and each page is read once for all of them. The softmax is kept up to
date page by page, as in flash attention.
"""

import numpy as np

import playground as pg

GROUP, PAGE, DEPTH = 16, 16, 64  # Query heads for each cache head; tokens a page; a head's size.


@pg.tile_kernel
def decode(queries, keys, values, page_table, lengths, out):
    sequence, head = pg.block_id(0), pg.block_id(1)
    query = pg.load(queries[sequence], (head, 0), (GROUP, DEPTH))
    top, total = pg.full((GROUP, 1), -np.inf, pg.f32), pg.zeros((GROUP, 1))
    weighted = pg.zeros((GROUP, DEPTH))
    for k in range(pg.cdiv(lengths[sequence], PAGE)):
        page = page_table[sequence, k]
        is_token = k * PAGE + pg.arange(PAGE) < lengths[sequence]
        key = pg.load(keys[page, head], (0, 0), (PAGE, DEPTH))
        # The rest of the last page holds anything, and even 0 times a NaN would spoil the sum.
        value = pg.where(is_token[:, None], pg.load(values[page, head], (0, 0), (PAGE, DEPTH)), 0)
        scores = pg.where(is_token, pg.dot(query, key.T) * DEPTH**-0.5, -np.inf)
        new_top = pg.maximum(top, pg.max(scores, axis=1, keepdims=True))
        weights, fading = pg.exp(scores - new_top), pg.exp(top - new_top)
        total = total * fading + pg.sum(weights, axis=1, keepdims=True)
        weighted = pg.dot(weights.astype(value.dtype), value, weighted * fading)
        top = new_top
    pg.store(out[sequence], (head, 0), (weighted / total).astype(out.dtype))


def reference(query, key, value):
    scores = query.astype(float) @ key.T.astype(float) / np.sqrt(DEPTH)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) @ value.astype(float)


def main():
    rng, heads, lengths = np.random.default_rng(0), 2, np.array([1, 40, 16])
    page_table = rng.permutation(9).reshape(3, 3)
    queries = rng.standard_normal((len(lengths), heads * GROUP, DEPTH)).astype(np.float16)
    keys, values = np.full((2, page_table.size, heads, PAGE, DEPTH), np.nan, np.float16)
    expected = np.empty(queries.shape)
    for sequence, length in enumerate(lengths):
        tokens = np.arange(length)
        pages, slots = page_table[sequence, tokens // PAGE], tokens % PAGE
        for head in range(heads):
            key, value = rng.standard_normal((2, length, DEPTH)).astype(np.float16)
            keys[pages, head, slots], values[pages, head, slots] = key, value
            group = sequence, slice(head * GROUP, (head + 1) * GROUP)
            expected[group] = reference(queries[group], key, value)

    out = np.empty_like(queries)
    decode[(len(lengths), heads)](queries, keys, values, page_table, lengths, out)
    np.testing.assert_allclose(out, expected, atol=3e-3)


if __name__ == "__main__":
    main()
