"""Every program in examples/ agrees with NumPy on each target. Its own `main` makes the checks."""

import runpy

import numpy as np
import pytest

import playground as pg
from tests.kit import EXAMPLES, example

PROGRAMS = sorted(EXAMPLES.glob("*.py"))
FOR_ONE_CHIP = [path for path in PROGRAMS if "pg.nv" in path.read_text()]


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def run(path):
    assert "np.testing.assert_" in path.read_text()
    runpy.run_path(str(path), run_name="__main__")


@each_of([path for path in PROGRAMS if path not in FOR_ONE_CHIP])
def test_an_example_agrees_with_numpy(target, path):
    run(path)


@each_of(FOR_ONE_CHIP)
def test_an_example_that_chooses_its_own_target_agrees_with_numpy(path):
    run(path)


def test_rms_norm_refuses_a_row_that_is_longer_than_its_tile():
    kernels = example("rms_norm")
    x, weight, scales = (np.ones(shape, np.float32) for shape in ((1, 9), 9, 1))
    others = {"forward": (x.copy(), scales), "backward": (scales, x, x.copy(), x.copy())}
    for name, arrays in others.items():
        with pytest.raises(pg.KernelError, match="a row must fit in one tile"):
            kernels[name].on("sim")[1](x, weight, *arrays, 8)
