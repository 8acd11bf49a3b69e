"""Mamba's selective scan: a recurrence over time, computed without going one step at a time.

Each channel has a small state h, which at each step decays and takes in the input x:

    h = exp(delta * A) * h + delta * x * B          y = sum(C * h) + D * x

It is "selective" because delta, B and C change from step to step. A step is a map h -> a * h + b,
and one such map after another is again such a map. Composing them is associative, though it does
not commute, so `pg.scan` can find every state of a chunk at once. A loop carries the last state
from each chunk to the next.
"""

import numpy as np

import playground as pg

CHUNK = 32  # Steps.


def compose(earlier, later):
    a1, b1 = earlier
    a2, b2 = later
    return a2 * a1, a2 * b1 + b2


@pg.tile_kernel
def selective_scan(x, delta, A, B, C, D, y, STATE: pg.Const[int]):
    channel = pg.block_id()
    rates = pg.load(A[channel], 0, STATE)
    state = pg.zeros(STATE)
    for chunk in range(pg.cdiv(x.shape[1], CHUNK)):
        # Past the end, delta is 0, and such a step leaves the state as it is.
        steps = pg.load(delta[channel], chunk, CHUNK)[:, None]
        inputs = pg.load(x[channel], chunk, CHUNK)
        taken_in = steps * inputs[:, None] * pg.load(B, (chunk, 0), (CHUNK, STATE))
        a, b = pg.scan((pg.exp(steps * rates), taken_in), 0, compose)
        states = a * state + b
        outputs = (states * pg.load(C, (chunk, 0), (CHUNK, STATE))).sum(axis=1)
        pg.store(y[channel], chunk, outputs + D[channel] * inputs)
        state = states[-1]


def reference(x, delta, A, B, C, D):
    h, y = np.zeros(A.shape), np.empty(x.shape)
    for t in range(x.shape[1]):
        h = np.exp(delta[:, t, None] * A) * h + (delta[:, t] * x[:, t])[:, None] * B[t]
        y[:, t] = h @ C[t] + D * x[:, t]
    return y


def main():
    rng = np.random.default_rng(0)
    channels, length, size = 3, 75, 16
    x = rng.standard_normal((channels, length), np.float32)
    delta = rng.uniform(0.01, 0.2, x.shape).astype(np.float32)
    A = -rng.uniform(0.5, 4, (channels, size)).astype(np.float32)
    B, C = rng.standard_normal((2, length, size), np.float32)
    D, y = rng.standard_normal(channels, np.float32), np.empty_like(x)

    selective_scan[channels](x, delta, A, B, C, D, y, size)

    np.testing.assert_allclose(y, reference(x, delta, A, B, C, D), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
