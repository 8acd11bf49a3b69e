"""A raw op on tiles is refused if a target would lower it to something else."""

import numpy as np
import pytest
from mlir import ir

import playground as pg

vector = pg.dialects.vector
ADD = vector.CombiningKind.ADD
X = np.zeros((16, 16), np.float32)


def times_its_transpose(x, t):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("m, k", "n, k", "m, n"))
    kinds = [f"#vector.iterator_type<{each}>" for each in ("parallel", "parallel", "reduction")]
    forms = ir.Attribute.parse(f"[{maps}]"), ir.Attribute.parse(f"[{', '.join(kinds)}]")
    return vector.contract(ir.Type.parse("vector<16x16xf32>"), t, t, t, *forms)


def masked(x, t):
    type_, order = ir.Type.parse("vector<16x16xf32>"), "affine_map<(i, j) -> (i, j)>"
    place = x, [0, 0], ir.Attribute.parse(order)
    return vector.transfer_read(type_, *place, pg.f32(0), [False, False], mask=t > 0)


def two_axes(x, t):
    return t + vector.multi_reduction(ADD, t, pg.f32(0), [0, 1])


def row(x, t):
    return t + vector.extract(t, [], [1])


def three(x, t):
    tile = vector.broadcast(ir.Type.parse("vector<3xf32>"), x[0, 0])
    return t + vector.multi_reduction(ADD, tile, pg.f32(0), [0])


@pg.tile_kernel
def apply(x, function: pg.Const):
    pg.store(x, (0, 0), function(x, pg.load(x, (0, 0), (16, 16))))


@pytest.mark.parametrize("where", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (times_its_transpose, r"must be a sum of \(M, K\) times \(K, N\)"),
        (masked, "cannot take a mask"),
        (two_axes, "reduces along one axis"),
        (row, "takes one element"),
    ],
)
def test_an_unknown_form_is_refused(where, function, message):
    with pytest.raises(pg.CompileError, match=message):
        apply.compile(X, function, target=where)


def test_a_gpu_refuses_a_size_that_is_no_power_of_two():
    with pytest.raises(pg.CompileError, match=r"cannot have the shape \(3,\)"):
        apply.compile(X, three, target="sim")
