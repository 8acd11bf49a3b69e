"""Generated programs must give, on every target, exactly what plain Python gives.

For a long run: PLAYGROUND_FUZZ_EXAMPLES=2000 PLAYGROUND_FUZZ_SEED=1 pytest tests/test_fuzz.py
"""

import os
import runpy
import zlib

import hypothesis
import numpy as np

import playground as pg
from playground.backends.nvidia.driver import device
from tests.fuzz.arithmetic import INTEGERS, programs
from tests.kit import PTX_TARGETS

ROWS = 37
TARGETS = ["cpu", "sim", *["cuda"] * (device.problem() is None)]


@hypothesis.seed(int(os.environ.get("PLAYGROUND_FUZZ_SEED", 0)))
@hypothesis.settings(
    max_examples=int(os.environ.get("PLAYGROUND_FUZZ_EXAMPLES", 30)),
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
    phases=[hypothesis.Phase.generate],  # Shrinking would compile hundreds more.
)
@hypothesis.given(program=programs())
def test_targets_agree_with_python(tmp_path_factory, program):
    path = tmp_path_factory.mktemp("program") / "program.py"
    path.write_text(program.source)
    kernel = pg.kernel(runpy.run_path(path, {"pg": pg})["program"], fma=False)
    expected = program.evaluate(program.inputs(ROWS))
    on_ptx = PTX_TARGETS[zlib.crc32(program.source.encode()) % len(PTX_TARGETS)]
    for target in [*TARGETS, on_ptx]:
        arrays = program.inputs(ROWS)
        kernel.on(target)[pg.cdiv(ROWS, program.block), program.block](*arrays)
        for got, wanted, dtype in zip(arrays, expected, program.dtypes, strict=True):
            kind = got.dtype if dtype in INTEGERS else float
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(got.astype(kind), np.array(wanted, kind), target)
