"""What a thread stores before it exits must reach memory."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.passes.fence_exits import FenceExits
from tests.kit import CUDA


def test_memory_is_read_in_front_of_an_exit(check_pass):
    check_pass(FenceExits(), """
        gpu.func @k() kernel {
          // CHECK: llvm.inline_asm has_side_effects "", "~{memory}"
          // CHECK-NEXT: nvvm.exit
          nvvm.exit
          gpu.return
        }
    """)  # fmt: skip


@pytest.mark.parametrize("target", ["ptx:sm_80", CUDA])
@pytest.mark.parametrize("checked", [True, False])
def test_a_loop_that_ends_with_a_return_keeps_its_stores(target, checked):
    @pg.kernel(target=target, checked=checked)
    def count(x):
        i = pg.thread_id()
        for k in range(4):
            if k == i:
                return
            x[i] += 1
        x[i] = -1

    x = np.zeros(6, np.int64)
    count[1, 6](x)
    assert x.tolist() == [0, 1, 2, 3, -1, -1]
