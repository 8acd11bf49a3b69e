import re

import numpy as np
import pytest

import playground as pg
from tests.ptx.nvrtc.programs import Program

TEXT = Program("mistakes.cu").path.read_text()
NAMES = re.findall(r"KERNEL (\w+)", TEXT)
MARKS = [
    (k, found[1])
    for k, line in enumerate(TEXT.splitlines(), 1)
    if (found := re.search(r"  // (\w+)$", line))
]


@pytest.fixture(autouse=True)
def where():
    """Only the simulator is given these."""
    with pg.use("ptx"):
        yield


@pytest.mark.parametrize("build", ["-lineinfo", "-G"])
@pytest.mark.parametrize(("name", "mark"), list(zip(NAMES, MARKS, strict=True)), ids=NAMES)
def test_a_mistake_is_reported_on_its_line(name, mark, build):
    program = Program("mistakes.cu", build)
    with pytest.raises(pg.KernelError) as caught:
        getattr(program, name)[2, 64](np.zeros(128, np.int32), np.arange(128, dtype=np.int32))
    own = next(each for each in caught.value.quotes if each.filename == str(program.path))
    assert (own.line, caught.value.kind) == mark, str(caught.value)
