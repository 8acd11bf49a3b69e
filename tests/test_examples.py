"""Every program in examples/ agrees with NumPy on each target. Its own `main` makes the checks."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_agrees_with_numpy(target, path):
    assert "np.testing.assert_" in path.read_text()
    runpy.run_path(str(path), run_name="__main__")
