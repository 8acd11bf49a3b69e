import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import playground as pg


@pg.kernel
def increment(x):
    x[pg.global_id()] += 1


@pg.kernel
def copy(source, result):
    result[pg.global_id()] = source[pg.global_id()]


def test_it_is_a_copy_that_launches_update(target):
    values = np.arange(8, dtype=np.int32)[::-2]
    x = pg.to_device(values)
    before = x.numpy()
    increment[1, 4](x)
    assert (x.shape, x.dtype, len(x), x.nbytes) == ((4,), np.int32, 4, 16)
    assert x.numpy().tolist() == [8, 6, 4, 2]
    assert values.tolist() == before.tolist() == [7, 5, 3, 1]


def test_it_compares_as_in_numpy_and_can_be_found():
    a, b = pg.to_device([0, 1]), pg.to_device([0, 1])
    assert (a == 0).tolist() == (1 != a).tolist() == (a == [0, 0]).tolist() == [True, False]
    assert pg.to_device([2]) and not pg.to_device([0]) and not pg.to_device(0)
    assert (a or b) is a
    assert [None, b, a].index(a) == 2 and a not in [b] and {a: 1, b: 2}[b] == 2


def test_it_follows_a_change_of_target(target):
    x = pg.to_device(np.zeros(4, ml_dtypes.bfloat16))
    for kernel in (increment, increment.on("cpu"), increment):
        kernel[1, 4](x)
    assert np.asarray(x).tolist() == [3] * 4


@pytest.mark.parametrize("values", [[[1, 2], [3, 4]], 2.5, np.empty((0, 3), np.float16)])
def test_it_takes_what_numpy_does(values):
    x = pg.to_device(pg.to_device(values))
    np.testing.assert_array_equal(x.numpy(), np.asarray(values), strict=True)


@pytest.mark.parametrize(
    ("values", "words"),
    [(np.zeros(2, complex), "dtype complex128"), ([[1], [2, 3]], "cannot make an array of this")],
)
def test_what_it_refuses(values, words):
    with pytest.raises(pg.LaunchError, match=words):
        pg.to_device(values)


@pytest.mark.parametrize("wait", [lambda x: pg.synchronize(), lambda x: x.numpy()])
def test_the_first_error_is_raised_later_and_once(target, wait):
    x, y = pg.to_device(np.zeros(4)), pg.to_device(np.zeros(17))
    increment[1, 18](y)
    increment[1, 5](x)
    with pytest.raises(pg.KernelError, match="17") as caught:
        wait(x)
    assert len(caught.traceback) <= 3  # This test, the lambda, and the function that it called.
    assert x.numpy().tolist() == [1] * 4


def test_one_host_array_makes_the_error_immediate(target):
    with pytest.raises(pg.KernelError):
        copy[1, 5](pg.to_device(np.zeros(4)), np.zeros(5))


def test_a_script_that_never_synchronizes_still_hears_of_its_error(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import playground as pg\n"
        "@pg.kernel\n"
        "def overrun(x):\n"
        "    x[pg.global_id()] = 1\n"
        "overrun[1, 3](pg.to_device([0, 0]))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "KernelError" in done.stderr and "x[pg.global_id()] = 1" in done.stderr
