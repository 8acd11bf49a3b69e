"""Mistakes that a new user makes. Each gets at most ten lines, with a caret and the fix."""

import random

import numpy as np
import pytest

import playground as pg
from playground import limits

WEIGHTS = np.ones(8, np.float32)
N = pg.Dim("N")
MISTAKES = []


def mistake(message, fix, error=pg.CompileError):
    def register(function):
        MISTAKES.append(pytest.param(function, error, message, fix, id=function.__name__))
        return function

    return register


@mistake("index 8 is out of bounds for x", "`if 0 <= pg.global_id() < len(x):`", pg.KernelError)
def no_guard(x):
    x[pg.global_id()] = 0


@mistake("index -1 is out of bounds", "`if 7 - t >= 0:`", pg.KernelError)
def counts_down_too_far(x):
    t = pg.global_id()
    x[7 - t] += 1


@mistake("index 8 is out of bounds", "at least 0 and below len(x)", pg.KernelError)
def indexes_over_several_lines(x):
    x[
        pg.global_id()  # A quote has one line.
    ] = 0


@mistake("index 8 is out of bounds", "correct it, or make x larger", pg.KernelError)
def counts_from_one(x):
    x[8] = 0


@mistake("no attribute `abs`", "Python's own abs")
def looks_for_abs(x):
    x[0] = pg.abs(x[0])


@mistake("integer division by zero", "test the divisor", pg.KernelError)
def divides_by_its_id(x):
    x[0] = 8 // pg.thread_id()


@mistake("must be an integer", "//")
def float_index(x):
    x[pg.global_id() / 2] = 0


@mistake("got the function global_id", "parentheses")
def forgets_the_call(x):
    x[pg.global_id] = 0


@mistake("got the function thread_id", "parentheses")
def forgets_the_call_in_a_product(x):
    x[0] = 2 * pg.thread_id


@mistake("`==` needs a number, but got the function thread_id", "parentheses")
def forgets_the_call_in_a_comparison(x):
    if pg.thread_id == 0:
        x[0] = 0


@mistake("`!=` needs a number, but got the function block_id", "parentheses")
def forgets_the_call_beside_a_run_time_number(x):
    if len(x) != pg.block_id:
        x[0] = 0


@mistake("`in` needs a number, but got the function thread_id", "parentheses")
def forgets_the_call_before_in(x):
    if pg.thread_id in (0, 7):
        x[0] = 0


@mistake("is named here but not called", "pg.barrier()")
def forgets_to_call_the_barrier(x):
    pg.barrier  # noqa: B018


@mistake("`threadIdx` is not defined", "pg.thread_id")
def speaks_cuda(x):
    x[threadIdx.x] = 0  # noqa: F821


@mistake("no attribute `syncthreads`", "pg.barrier()")
def speaks_numba(x):
    pg.syncthreads()


@mistake("`totl` is not defined", "`total`")
def misspells(x):
    total = 1  # noqa: F841
    x[0] = totl  # noqa: F821


@mistake("cannot return a value", "out[i] = value")
def returns_its_result(x):
    return x[0] * 2


@mistake("got the tensor x", "x[i]")
def adds_whole_arrays(x):
    x[0] = x + 1


@mistake("names a whole row or slice", "loop")
def fills_a_slice(x):
    x[:] = 0


@mistake("1 dimension, but is given 2", "at most 1")
def too_many_indices(x):
    x[0, 1] = 0


@mistake("cannot create a NumPy array", "pg.registers")
def allocates(x):
    x[0] = np.zeros(4)[0]


@mistake("sum() cannot take run-time values", "loop")
def calls_numpy(x):
    x[0] = np.sum(x)


@mistake("NumPy array that it was not given", "as an argument")
def writes_to_a_global_array(x):
    WEIGHTS[pg.thread_id()] = x[0]


@mistake("random() cannot run in a kernel", "before the launch")
def draws_a_random_number(x):
    x[0] = random.random()


@mistake("`v` is assigned on only some", "before the `if`")
def assigns_in_one_branch(x):
    if x[0] > 0:
        v = 1
    x[0] = v


@mistake("`last` is assigned only inside a loop", "before the loop")
def reads_after_a_loop_that_may_not_run(x):
    for k in range(len(x)):
        last = x[k]
    x[0] = last


@mistake("`total` is read before it is assigned", "a value first")
def never_starts_the_sum(x):
    for k in range(8):
        total += x[k]  # noqa: F821, F841


@mistake("may have been changed under another name", "choose a copy")
def changes_a_list_that_a_branch_chose(x):
    a, b = [0], [0]
    chosen = a if x[0] > 0 else b
    chosen[0] = 5
    x[0] = a[0]


@mistake("may have been changed under another name", "choose a copy")
def resizes_a_view_that_a_loop_swapped(x):
    a, b = x[:], x[1:]
    first = a
    for _ in range(len(x)):
        a, b = b, a
        a.set_size(2)
    x[0] = len(first)


@mistake("on one path and", "same kind of value")
def changes_kind_in_a_branch(x):
    v = (1, 2) if x[0] else 3
    x[0] = v


@mistake("the list is a sequence of 0 on one path", "pg.static_range")
def grows_a_list(x):
    items = []
    for k in range(len(x)):
        items.append(x[k])


def relu(v):
    if v > 0:
        return v


@mistake("the result of relu", "every path")
def helper_misses_a_return(x):
    x[0] = relu(x[1])


@mistake("missing a required argument: 'v'", "relu(v)")
def helper_misses_an_argument(x):
    x[0] = relu()


@mistake("must be known at launch", "pg.block_dim()")
def shared_size_from_data(x):
    pg.shared(int(x[0]))


@mistake("4,194,304 bytes of shared memory", "smaller tile")
def too_much_shared_memory(x):
    pg.shared((1024, 1024))


@mistake("needs compile-time bounds", "use range")
def unrolls_a_run_time_loop(x):
    for k in pg.static_range(len(x)):
        x[k] = 0


@mistake("is not a sequence", "range(n)")
def loops_over_a_number(x):
    for k in len(x):
        x[k] = 0


@mistake("needs a global or shared tensor", "pg.atomic_add(x, i, value)")
def atomic_on_an_element(x):
    pg.atomic_add(x[0], 0, 1)


@mistake("missing a required argument", "atomic_add(tensor, index, value")
def atomic_without_an_index(x):
    pg.atomic_add(x[0], 1)


@mistake("not defined on f32", "integer tensor")
def bitwise_atomic_on_floats(x):
    pg.atomic_or(x, 0, 1)


@mistake("`^` needs integers", "**")
def caret_for_power(x):
    x[0] = x[0] ^ 2


@mistake("300 does not fit in u8", "pg.u8(300)")
def literal_too_large(x):
    x[0] = pg.u8(x[0]) + 300


@mistake("`try` is not supported", "`if`")
def catches(x):
    try:
        x[0] = 1
    except IndexError:
        pass


@mistake("`raise` is not supported", "assert")
def raises(x):
    raise ValueError("no")


@mistake("N has no value", "GlobalTensor[pg.f32, N]")
def dim_is_in_no_annotation(x):
    x[N - 1] = 0


@mistake("before it is bound", "set_global_buffer")
def unbound_tensor(x):
    pg.GlobalTensor()[0] = 1


@mistake("the axis of pg.thread_id is 'x'", "0 for x")
def axis_by_name(x):
    x[pg.thread_id("x")] = 0


def factorial(n):
    return n * factorial(n - 1) if n > 1 else 1


@mistake(f"more than {limits.INLINE_DEPTH} deep", "as a loop")
def recurses(x):
    x[0] = factorial(pg.thread_id())


@mistake(f"limit of {limits.OPS:,} ops", "not unrolled")
def unrolls_a_billion(x):
    for k in pg.static_range(10**9):
        x[0] += k


@mistake(f"more than {limits.OPS:,} ops", "use range")
def unrolls_a_nest(x):
    for a in pg.static_range(1000):
        for b in pg.static_range(1000):
            x[a] += b


@mistake(f"the limit is {limits.RANK}", "reshape")
def too_many_dimensions(x):
    pg.shared((1,) * 9)


@pytest.mark.parametrize(("function", "error", "message", "fix"), MISTAKES)
def test_the_message_is_short_and_names_the_fix(function, error, message, fix):
    with pytest.raises(error) as caught:
        pg.kernel(function, target="cpu")[1, 16](np.ones(8, np.float32))
    lines = str(caught.value).splitlines()
    assert len(lines) <= 10 and message in lines[0]
    assert lines[-1].startswith("Fix: ") and fix in lines[-1]
    assert set(lines[3].strip()) == {"^"} and "playground/" not in str(caught.value)
    assert caught.value.quotes[-1].function == function.__name__


@pytest.mark.parametrize(
    "use", [pg.thread_id, pg.barrier, lambda: pg.shared(4), lambda: pg.GlobalTensor().get_size()]
)
def test_outside_a_kernel_it_says_that_it_needs_one(use):
    with pytest.raises(pg.CompileError, match="needs a kernel"):
        use()


def test_other_comparisons_of_functions_are_as_in_python():
    def double(v):
        return 2 * v

    @pg.kernel(target="cpu")
    def compare(out, OWN: pg.Const, OURS: pg.Const):
        out[0], out[1], out[2] = OWN == 0, 0 != OWN, OWN in (0, 1)
        out[3], out[4], out[5] = OURS == pg.exp, OURS == OWN, OURS in (None, pg.exp)

    out = np.full(6, 9, np.int32)
    compare[1, 1](out, double, pg.exp)
    assert out.tolist() == [0, 1, 0, 1, 0, 1]


def test_nested_loops_are_not_traced_exponentially():
    traced = []

    def count():
        traced.append(1)

    count.__module__ = "playground"  # Runs while tracing, as our own functions do.

    def nest(x, depth, sums):
        total = 0
        for k in range(len(x)):
            total += nest(x, depth - 1, sums) if depth > 1 else x[k]
            sums[0] += total
        if depth == 1:
            count()
        return total

    @pg.kernel
    def deep(x):
        x[0] = nest(x, 10, [0])

    deep.compile(np.ones(2), target="sm_80")
    assert len(traced) <= 2 * 10
