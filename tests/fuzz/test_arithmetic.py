"""Generated arithmetic must give, on every target, exactly what plain Python gives."""

import numpy as np
import pytest

import playground as pg
from tests.fuzz import arithmetic, kit
from tests.fuzz.numbers_in_python import INTEGERS

ROWS = 37


@pytest.mark.parametrize("seed", kit.seeds(12))
def test_targets_agree_with_python(tmp_path, seed):
    program = arithmetic.draw(seed)
    print(program)
    kernel = pg.kernel(kit.define(program.source, tmp_path, pg=pg), fma=False)
    expected = program.evaluate(program.inputs(ROWS))
    for target in kit.targets(seed):
        arrays = program.inputs(ROWS)
        kernel.on(target)[pg.cdiv(ROWS, program.block), program.block](*arrays)
        for got, wanted, dtype in zip(arrays, expected, program.dtypes, strict=True):
            kind = got.dtype if dtype in INTEGERS else float
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(got.astype(kind), np.array(wanted, kind), target)
