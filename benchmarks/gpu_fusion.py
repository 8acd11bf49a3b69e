"""Fused functions on a GPU.

The bar of 0.87 against the plain matmul is a cost of at most 1.15 times its own.
"""

import functools

import harness
import numpy as np

import playground as pg

torch = harness.optional("torch")


@pg.fuse
def layer(x, w, bias, residual):
    h = pg.dot(x, w) + bias
    return (0.5 * h * (1 + pg.erf(h * 0.5**0.5)) + residual).astype(x.dtype)


@pg.fuse
def five_ops(x, y):
    return pg.maximum(x * 1.5 + y, 0) * x - 2


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def torch_has_a_gpu():
    return torch and torch.cuda.is_available()


def in_torch(x, w, bias, residual):
    return torch.nn.functional.gelu(torch.addmm(bias, x, w)).add_(residual)


def epilogue_in(dtype, tolerance):
    n = harness.size(2048, smoke=128)
    x, w, residual = normal(3, n, n)
    arrays = [each.astype(dtype.numpy) for each in (x * n**-0.5, w, normal(n), residual)]
    x, w, bias, residual, y, z = map(pg.to_device, [*arrays, arrays[0], arrays[0]])
    runs = [lambda: layer(x, w, bias, residual, out=y), lambda: pg.ops.matmul(x, w, out=z)]
    if torch_has_a_gpu():
        torch.backends.cuda.matmul.allow_tf32 = False
        tensors = [torch.from_numpy(each).cuda() for each in arrays]
        runs.append(lambda: in_torch(*tensors))
    fused, plain, *eager = harness.gpu_medians(*runs)
    if eager:
        np.testing.assert_allclose(y.numpy(), in_torch(*tensors).cpu(), tolerance, tolerance)
    what = f"matmul + bias + GELU + residual, {n}^3, {dtype}"
    row = functools.partial(harness.row, what, fused, on_gpu=runs[0])
    yield row({"`pg.ops.matmul` alone": plain}, bar=0.87, flops=2 * n**3)
    yield row({"torch, eager": eager[0] if eager else None}, bar=1.0)


def epilogue():
    yield from epilogue_in(pg.f16, 1e-2)
    yield from epilogue_in(pg.f32, 1e-4)


def chain():
    first, second = normal(2, harness.size(2**24, smoke=2**12))
    x, y, out = map(pg.to_device, (first, second, first))
    theirs = None
    if torch_has_a_gpu():
        a, b = (torch.from_numpy(each).cuda() for each in (first, second))

        def theirs():
            return torch.relu(a * 1.5 + b) * a - 2

    yield harness.compare(
        "Five elementwise ops, 2^24 floats",
        lambda: five_ops(x, y, out=out),
        {"torch, eager": theirs},
        nbytes=3 * first.nbytes,
        medians=harness.gpu_medians,
    )
    expected = np.maximum(first * 1.5 + second, 0) * first - 2
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-5)


if __name__ == "__main__":
    harness.main(epilogue, chain)
