import numpy as np
import pytest

from playground import integers
from playground.ir import launch_values

BINARY = "addi subi muli floordivsi andi shli shrsi minsi maxsi".split()


@pytest.mark.parametrize("name", BINARY)
def test_a_launch_computes_a_size_as_the_kernel_does(name):
    for a, b in [(7, 2), (-7, 2), (7, 0), (1 << 40, 20)]:
        steps = [["argument", 0], ["constant", b], [f"arith.{name}", 0, 1]]
        with np.errstate(all="ignore"):
            in_kernel = integers.OPERATIONS[f"arith.{name}"](np.int64(a), np.int64(b))
        assert launch_values.evaluate(steps, [a], (), ()) == in_kernel


def test_a_huge_size_does_not_wrap_to_a_small_one():
    steps = [["argument", 0], ["arith.index_cast", 0], ["arith.muli", 1, 1]]
    assert launch_values.evaluate(steps, [1 << 32], (), ()) == 1 << 64
    assert integers.without_overflow("arith.shli", 3, 64) == 3 << 64
