"""Cross-entropy loss and its gradient, for rows of logits that are too long for one tile.

A row's loss is log(sum(exp(logits))) minus the logit of its label. The first loop finds that sum in
one pass, by rescaling it whenever it meets a larger logit, so that exp never overflows. The second
writes the gradient, which is the softmax less 1 at the label.
"""

import numpy as np

import playground as pg

IGNORED = -100  # The label of padding, as in PyTorch. It has no loss and no gradient.


@pg.tile_kernel
def cross_entropy(logits, labels, losses, gradients, BLOCK: pg.Const[int] = 256):
    row, steps = pg.block_id(), pg.cdiv(logits.shape[1], BLOCK)
    label = labels[row]
    # The lowest finite number, since a row may start with -inf, and -inf minus -inf is NaN.
    top, total = pg.f32(np.finfo(np.float32).min), pg.f32(0)
    for k in range(steps):
        chunk = pg.load(logits, (row, k), (1, BLOCK), fill=-np.inf).astype(pg.f32)
        new_top = max(top, pg.max(chunk))
        total = total * pg.exp(top - new_top) + pg.sum(pg.exp(chunk - new_top))
        top = new_top
    # Subtract first, since adding log(total) to a large `top` would round it away.
    losses[row] = 0 if label == IGNORED else (top - logits[row, label]) + pg.log(total)

    for k in range(steps):
        chunk = pg.load(logits, (row, k), (1, BLOCK)).astype(pg.f32)
        is_label = k * BLOCK + pg.arange(BLOCK) == label
        gradient = pg.where(label == IGNORED, 0, pg.exp(chunk - top) / total - is_label)
        pg.store(gradients, (row, k), gradient.astype(gradients.dtype))


def main():
    rng = np.random.default_rng(0)
    logits = 30 * rng.standard_normal((5, 700), np.float32)
    logits[1, :300] = -np.inf  # Tokens that are masked out.
    logits[3] -= 1e6  # A shift of a whole row must lose no precision.
    labels = np.array([0, 699, IGNORED, 256, 31])
    losses, gradients = np.empty(len(logits), np.float32), np.empty_like(logits)

    cross_entropy[len(logits)](logits, labels, losses, gradients)

    log_softmax = logits - np.logaddexp.reduce(logits.astype(float), axis=1, keepdims=True)
    one_hot = np.arange(logits.shape[1]) == labels[:, None]
    expected = np.where(labels[:, None] == IGNORED, 0, np.exp(log_softmax) - one_hot)
    np.testing.assert_allclose(losses, -log_softmax.sum(axis=1, where=one_hot), rtol=1e-5)
    np.testing.assert_allclose(gradients, expected, atol=1e-6)


if __name__ == "__main__":
    main()
