"""Each probe's loop does, in the GPU's own instructions, the work that its ceiling counts."""

import re

import numpy as np
import pytest

from playground.bench import ceilings


def loops_of(sass):
    """The text from each label to a later branch back to it."""
    loops = re.findall(r"^(?=(\.L_x_\d+):(.*?)BRA[^\n]*\(\1\))", sass, re.DOTALL | re.MULTILINE)
    return [body for _, body in loops if ";" in body]


@pytest.mark.parametrize("chip", ["sm_75", "sm_90"])
def test_the_cache_probe_loads_each_number_that_it_adds(chip):
    x = np.zeros(4, np.float32)
    loops = loops_of(ceilings._reread.compile(x, x, 4, 1, target=chip).sass)
    assert loops
    for loop in loops:
        assert loop.count("LDG") == loop.count("FADD") >= ceilings._CHAINS


@pytest.mark.parametrize(("dtype", "fma", "count"), [("f4", "FFMA", 48), ("f8", "DFMA", 24)])
def test_the_arithmetic_probes_keep_their_multiply_adds(dtype, fma, count):
    loops = loops_of(ceilings._multiply_add.compile(np.zeros(4, dtype), 4, target="sm_90").sass)
    assert loops
    for loop in loops:
        assert loop.count(fma) in (count, 2 * count, 4 * count) and "LDG" not in loop


def test_the_memory_probe_reads_and_writes_16_bytes():
    sass = ceilings._negate_by_four.compile(np.zeros(4, np.float32), target="sm_90").sass
    assert re.findall(r"(?:LDG|STG)\S*", sass) == ["LDG.E.128", "STG.E.128"]
