"""A fused function changes its arguments, and the views of them, as it does in NumPy."""

import copy

import numpy as np
import pytest

import playground as pg
from tests.fusion.helpers import Traced, assert_close, normal, quoted
from tests.kit import CUDA


def assert_as_numpy(function, make_arguments):
    """Compare the results, and the arguments afterwards."""
    fused = pg.fuse(function)
    for arguments in make_arguments:
        ours, numpys = arguments(), arguments()
        got, expected = fused(*ours) or (), function(*numpys) or ()
        for a, b in zip([*got, *ours], [*expected, *numpys], strict=True):
            assert_close(a, b)


@pg.fuse
def descend(w, g, rate):
    w -= rate * g


def test_an_update_is_one_kernel_that_writes_to_the_argument(target):
    w, g = normal(5, 70), normal(70)
    on_device = pg.to_device(w)
    assert descend(on_device, g, 0.5) is None
    assert_close(on_device.numpy(), w - 0.5 * g)
    assert len(Traced(descend, w, g, 0.5).kernels) == 1


def test_an_update_reads_all_of_an_overlapping_operand_first():
    for read, written in [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:])]:
        x = normal(9000)
        expected = x[written] - 2 * x[read]
        descend(x[written], x[read], 2.0)
        assert_close(x[written], expected)


@pytest.mark.parametrize("target", ["ptx", CUDA], indirect=True)
def test_an_update_that_reads_other_elements_of_its_array(target):
    def update(a, b, c, d):
        a -= a.mean(0)
        b += b.T
        c[1:] = c[:-1]
        d -= d @ d

    arrays = [normal(72, 72) / 8 for _ in range(4)]
    on_device = list(map(pg.to_device, arrays))
    pg.fuse(update)(*on_device)
    update(*arrays)
    assert_close([each.numpy() for each in on_device], arrays)


def test_what_is_changed_may_not_be_reached_in_another_way():
    weights, log = np.ones(4), []

    def through_the_argument(w):
        w -= 1
        return w / weights.sum()

    def through_the_variable(w):
        doubled = w * 2
        weights[0] += 2
        return doubled

    def appended(first, second):
        first.append(1)
        return len(second) + len(log)

    fused = pg.fuse(through_the_argument)
    Traced(fused, np.ones(3))
    with pytest.raises(pg.LaunchError, match="also reaches its elements") as error:
        fused(weights[1:])
    assert quoted(error) == "w -= 1" and (weights == 1).all()
    with pytest.raises(pg.CompileError, match="changed the elements of `w` through a global"):
        Traced(through_the_variable, weights)
    for args in [(log, []), ([],) * 2]:
        with pytest.raises(pg.LaunchError, match="`first` is changed, but the function also has"):
            Traced(appended, *args)


def test_aliases_and_views_see_a_write_and_copies_do_not():
    def update(x, y):
        row, element, flat, kept = x[0], x[0, 0], x.reshape(-1), copy.copy(x)
        alias = x.T
        alias += x
        element += 1
        y[1:, ::-2] *= 2
        y[y < 0] = 0
        return row, element, flat, kept

    def by_rows():
        return normal(4, 4), normal(3, 5)

    # NumPy's reshape is a view of the first, and a copy of the second.
    assert_as_numpy(update, [by_rows, lambda: (normal(4, 4).T, normal(3, 5))])


def test_a_swap_and_out_keep_the_arguments_dtypes():
    def swap(x, y):
        kept = x.copy()
        x[...] = y
        np.add(kept, 1, out=y)

    assert_as_numpy(swap, [lambda: (normal(6), normal(6, dtype=np.float64) * 2)])


def test_one_array_passed_twice_is_one_array():
    def twice(x, y):
        x += 1
        return (y * 2,)

    def columns():
        return tuple(normal(6, 2).T)

    assert_as_numpy(twice, [lambda: (normal(6),) * 2, columns])
    x = normal(6)
    with pytest.raises(pg.LaunchError, match="`x` is changed in place, and overlaps `y`") as error:
        pg.fuse(twice)(x[1:], x[:-1])
    assert quoted(error) == "x += 1" and (x == normal(6)).all()


def test_a_changed_argument_list_or_dict_is_the_callers_own():
    @pg.fuse
    def step(state, g):
        state["w"] -= g
        state["m"] = state["m"] + g
        state["steps"] += 1
        state["log"].append(g.shape[0])
        return state["w"]

    w, m, log, g = np.zeros(3), np.zeros(3), ["start"], np.ones(3)
    state = {"w": w, "m": m, "steps": 0, "log": log}
    assert step(state, g) is w is state["w"] and state["log"] is log
    assert (w[0], m[0], state["m"][0], state["steps"], log) == (-1, 0, 1, 1, ["start", 3])


def test_a_real_array_is_used_as_it_was_at_that_line():
    def masked(x):
        mask = np.ones(4, np.float32)
        first = x * mask
        mask[0] = 5
        second = x * mask
        mask[1] = 7
        return first, second

    assert_as_numpy(masked, [lambda: (normal(4),)])


def test_a_computed_array_can_be_reshaped_and_then_changed():
    def shifted(x):
        doubled = x * 2
        flat = doubled.reshape(-1)
        flat += 1
        return flat.reshape(doubled.shape)

    assert Traced(shifted, normal(2, 3)).result.shape == (2, 3)


def add_to(x, y):
    x += y


def add_to_a_real_array(x, y):
    total = np.zeros(3)
    total += y


def change_a_reshape(x, y):
    doubled = x * 2
    doubled.reshape(-1)[...] = 0
    return doubled


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (add_to, np.ones(3, np.int32), "gives f64, which NumPy will not write to an array of i32"),
        (add_to, normal(1), "cannot be written to an array of shape"),
        (add_to, np.broadcast_to(normal(1), 3), "`x` is changed in place, but is read-only"),
        (add_to_a_real_array, normal(3), "write a = a + x"),
        (change_a_reshape, normal(2, 3), "a reshape gives a view or a copy"),
        (lambda x, y: np.broadcast_to(x, (2, 3)).fill(0), normal(3), "is read-only"),
        (lambda x, y: x.fill(300), np.ones(3, np.uint8), "300 does not fit in u8"),
        (lambda x, y: x.sort(), normal(3), "has no `sort`"),
    ],
)
def test_writes_that_are_refused(function, x, message):
    with pytest.raises(pg.Error) as error:
        Traced(function, x, normal(3))
    assert message in str(error.value) and error.value.quotes[0].filename == __file__


def test_the_transpose_op_gives_a_copy():
    def change_the_transpose(x):
        pg.ops.transpose(x).fill(0)
        return x

    assert not Traced(change_the_transpose, normal(2, 3)).program.effects.updates


def test_an_array_with_no_in_place_operators_is_left_as_it_is():
    class Frozen:
        """As an array of JAX's, for which `w -= g` means `w = w - g`."""

        elements = np.ones(3)
        __dlpack__, __dlpack_device__ = elements.__dlpack__, elements.__dlpack_device__

        def __add__(self, other): ...

    def stepped(w):
        w -= 1
        return w

    assert not Traced(stepped, Frozen()).program.effects.updates
