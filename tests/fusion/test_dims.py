import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import playground as pg
from playground.language import dims
from tests.fusion.helpers import K, M, N

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv]
TREES = st.recursive(
    st.sampled_from([M, N]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(OPERATORS), inner, inner),
    max_leaves=8,
)


def work_out(tree, sizes):
    if not isinstance(tree, tuple):
        return sizes.get(tree, tree)
    return tree[0](work_out(tree[1], sizes), work_out(tree[2], sizes))


@given(TREES, st.integers(0, 20), st.integers(0, 20))
def test_an_expression_and_its_text_mean_what_python_means(tree, m, n):
    try:
        expected = work_out(tree, {M: m, N: n})
    except ZeroDivisionError:
        return
    size = work_out(tree, {})
    assert dims.evaluate(size, {M: m, N: n}.get) == expected
    assert eval(repr(size), {"M": m, "N": n}) == expected


def test_equal_expressions_compare_and_hash_equal():
    assert {M + N, 2 * (N + 1) // 2, M * K // K, (2 * N + 1) // 2} == {N + M, N + 1, M, N}
    assert (N - N, N // N, N * np.int64(1)) == (0, 1, N)
    assert N // 2 * 2 != N
    assert str((3 - M * 2, (N + 1) // 2)) == "(3 - 2 * M, (N + 1) // 2)"


def test_other_arithmetic_is_refused():
    for wrong in (lambda: N / 2, lambda: N + 1.5, lambda: N < 3, lambda: float(N)):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(ZeroDivisionError):
        N // 0


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: (n << 2) - (1000 >> n),
        lambda n: (1 << n) - (n >> 1),
        lambda n: (n & 6) + (9 | n) * ((n + 1) ^ n),
        lambda n: ~n * abs(4 - n) * +n,
    ],
)
def test_other_operators_need_the_value_that_a_fused_call_gives(formula):
    @pg.fuse(target="sim")
    def added(x: pg.GlobalTensor[pg.i64, N]):
        return x + formula(N)

    for n in (3, 6, 3):
        assert added(np.zeros(n, np.int64))[0] == formula(n)
    with pytest.raises(TypeError, match=r"unsupported operand|N has no value outside"):
        pg.GlobalTensor[pg.i64, formula(N)]


def test_a_kernel_reads_an_expression_but_is_not_annotated_with_one():
    half = (N + 1) // 2

    @pg.kernel
    def measure(x: pg.GlobalTensor[pg.i64, N]):
        x[0] = half

    @pg.kernel
    def doubled(x: pg.GlobalTensor[pg.i64, N], y: pg.GlobalTensor[pg.i64, 2 * N]):
        pass

    x = np.zeros(7, np.int64)
    measure[1, 1](x)
    assert x[0] == 4
    with pytest.raises(pg.LaunchError, match=r"`y` .* size 2 \* N, and only a fused function"):
        doubled[1, 1](x, x)
