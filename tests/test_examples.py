"""Every program in examples/ agrees with NumPy on each target. Its own `main` makes the checks."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
FOR_ONE_CHIP = [path for path in EXAMPLES if "pg.nv" in path.read_text()]


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def run(path):
    assert "np.testing.assert_" in path.read_text()
    runpy.run_path(str(path), run_name="__main__")


@each_of([path for path in EXAMPLES if path not in FOR_ONE_CHIP])
def test_an_example_agrees_with_numpy(target, path):
    run(path)


@each_of(FOR_ONE_CHIP)
def test_an_example_that_chooses_its_own_target_agrees_with_numpy(path):
    run(path)
