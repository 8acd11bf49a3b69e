"""Wraps a few lines of PTX in a kernel."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.driver import device

HEADER = ".version 8.0\n.target {chip}\n.address_size 64\n"
# The simulator, and the chip itself where there is one.
MACHINES = ["ptx", pytest.param("cuda", marks=pytest.mark.gpu)]


def module(body, before="", parameters=".param .u64 out", chip="sm_80", directives=""):
    """`%t` is the thread, `%out` the first argument, and `%own` the thread's own word in it."""
    return f"""{HEADER.format(chip=chip)}{before}
.visible .entry k({parameters}) {directives} {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %t, %r<16>; .reg .b64 %out, %own, %d<8>;
ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %out;
{body}
ret;
}}
"""


def run(body, threads=32, machine="ptx", words=None, **parts):
    out = np.zeros(words or threads, np.int32)
    pg.from_ptx(module(body, **parts), target=machine)[1, threads](out)
    return out.tolist()


def line_with(text, words):
    return 1 + next(k for k, line in enumerate(text.split("\n")) if words in line)


def require_sm_90():
    if device.current().chip.capability < 90:
        pytest.skip("this needs an sm_90")
