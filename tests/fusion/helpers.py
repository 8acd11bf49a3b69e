import numpy as np

import playground as pg
from playground.runtime import observers

M, K, N = pg.Dim("M"), pg.Dim("K"), pg.Dim("N")


class Swish(pg.FacadeOp):
    name = "my.swish"
    num_inputs = 1

    def attributes_schema(self, beta: float = 1.0): ...

    def infer_meta(self, inputs, attrs):
        return [inputs[0].dtype]

    def infer_symbolic(self, inputs, attrs):
        return [inputs[0].shape]

    def expand(self, x, *, beta):
        return x / (1 + pg.exp(-beta * x))


def swish(x, beta=1.0):
    return x / (1 + np.exp(-beta * x))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_close(got, expected, tolerance=1e-4):
    assert np.shape(got) == np.shape(expected)
    got, expected = (np.asarray(each).astype(np.float64) for each in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


class Traced(observers.Observer):
    """A call taken as far as the IR of its kernels. That needs no compile, so it is quick."""

    is_dry_run = True

    def __init__(self, function, *args, **kwargs):
        fused = function if hasattr(function, "compile") else pg.fuse(function)
        self.kernels = []
        with observers.observing(self):
            self.result = fused(*args, **kwargs)
        kwargs.pop("out", None)
        self.program = fused._start(fused._bind(args, kwargs))[0]
        self.stages = {stage.name: stage for stage in self.program.stages()}

    def skipped(self, call):
        kernel = call.launch.kernel
        self.kernels.append(kernel.specialize(kernel.bind(call.args, call.kwargs)).trace.text)


def quoted(error):
    """The text under the caret."""
    quote = error.value.quotes[0]
    return quote.text[quote.start : quote.end]
