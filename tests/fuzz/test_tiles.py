"""Random tile programs must give exactly what NumPy gives, on each target, with no race."""

import random
import types

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.driver import device
from tests.fuzz import kit

SIZES = [1, 2, 8, 16, 32, 32, 64, 64, 64, 128]
REDUCTIONS = ["sum", "max", "argmax", "argmin", "any"]
DOT_TYPES = ["f16", "f16", "bf16", "i8", "f32", "f64"]


class Program:
    """Every tile holds small integers as f32, so any dtype and any order of sums is exact."""

    def __init__(self, rng):
        self.rng, self.lines, self.tiles, self.arrays = rng, [], {}, []
        self.fresh((rng.choice(SIZES), rng.choice(SIZES)))
        steps = [self.mix, self.turn, self.reshape, self.reduce, self.scan, self.dot, self.loop]
        steps += [self.cut, self.join, self.take, self.combine, self.sort]
        for _ in range(rng.randint(3, 6)):
            rng.choice([*steps, self.loop, self.branch, self.keep])(*self.pick())
        self.keep(*list(self.tiles.items())[-1])

    def pick(self):
        return self.rng.choice(list(self.tiles.items())[-2:])

    def array(self, shape, dtype):
        cut = [self.rng.choice([0, 0, 0, 1, 16]) for _ in shape]
        sizes = [max(size - less, 1) for size, less in zip(shape, cut, strict=True)]
        width = self.rng.choice([sizes[1], -(-sizes[1] // 16) * 16])
        values = np.random.default_rng(len(self.arrays)).integers(-3, 4, (sizes[0], width))
        self.arrays.append(values.astype(getattr(pg, dtype).numpy)[:, : sizes[1]])
        return f"x[{len(self.arrays) - 1}]"

    def define(self, text, shape):
        self.tiles[name := f"t{len(self.tiles)}"] = shape
        self.lines.append(f"{name} = pg.f32({text})")
        return name

    def fresh(self, shape):
        array = self.array(shape, self.rng.choice(DOT_TYPES))
        offset = self.rng.choice([None, None, (-1, 0), (0, 3), (2, -16)])
        return self.define(f"pg.load({array}, (0, 0), {shape}, 1, {offset})", shape)

    def mix(self, name, shape):
        other = self.fresh(self.rng.choice([shape, (1, shape[1]), (shape[0], 1)]))
        self.define(f"pg.where(pg.arange({shape[1]}) % 3 == 1, {name}, {other} - {name})", shape)

    def turn(self, name, shape):
        self.define(f"{name}.T", shape[::-1])

    def reshape(self, name, shape):
        size = shape[0] * shape[1]
        rows = self.rng.choice([n for n in SIZES if n <= size <= 128 * n])
        self.define(f"{name}.reshape({rows}, -1)", (rows, size // rows))

    def reduce(self, name, shape):
        function, axis = self.rng.choice(REDUCTIONS), self.rng.choice([0, 1, None])
        self.define(f"pg.i32({name} + pg.{function}({name}, {axis}, keepdims=True)) % 5", shape)

    def scan(self, name, shape):
        self.define(f"pg.i32(pg.cumsum({name}, {self.rng.choice([0, 1])})) % 5", shape)

    def cut(self, name, shape):
        parts, sizes = [], []
        for size in shape:
            count = max(size >> self.rng.choice([0, 1, 1, 2, 5]), 1)
            step = self.rng.choice([1, size // count, self.rng.randint(1, size // count)])
            last = size - 1 - (count - 1) * step
            start = self.rng.choice([0, last, self.rng.randint(0, last)])
            parts.append(f"{start}:{start + (count - 1) * step + 1}:{step}")
            sizes.append(count)
        flipped = self.rng.choice([(), (), 0, 1, None])
        self.define(f"pg.flip({name}[{', '.join(parts)}], {flipped})", tuple(sizes))

    def join(self, name, shape):
        axis, pair = shape.index(min(shape)), f"({name}, {self.fresh(shape)})"
        doubled = tuple(size * 2 if k == axis else size for k, size in enumerate(shape))
        forms = f"pg.concatenate({pair}, {axis})", f"pg.stack({pair}, {axis + 1}).reshape{doubled}"
        if shape[axis] < 64:
            self.define(self.rng.choice(forms), doubled)

    def take(self, name, shape):
        axis = self.rng.choice([0, 1])
        indices = f"{self.fresh(shape)}.astype(int) * 7 % {shape[axis]}"
        self.define(f"pg.take_along_axis({name}, {indices}, {axis})", shape)

    def combine(self, name, shape):
        """The last element that is not 0 wins, which does not commute."""
        call = f"({name}, {self.rng.choice([0, 1])}, lambda a, b: b if b else a"
        reverse = self.rng.choice([False, True])
        self.define(f"pg.scan{call}, {reverse}) - pg.reduce{call}, True)", shape)

    def sort(self, name, shape):
        if shape[0] * shape[1] <= 1024:  # A larger network takes seconds to compile for a GPU.
            function, axis = self.rng.choice(["sort", "argsort"]), self.rng.choice([0, 1])
            self.define(f"pg.i32(pg.{function}({name}, {axis})) % 5", shape)

    def operand(self, dtype, shape, trips, index):
        whole = [size * (trips if k == "k" else 1) for size, k in zip(shape, index, strict=True)]
        step = self.rng.choice([1, -1])
        array, at = self.array(whole[::step], dtype), ", ".join(index[::step])
        return f"pg.load({array}, ({at}), {shape[::step]})" + ".T" * (step < 0)

    def precision(self):
        return self.rng.choice([None, "'tf32'"])

    def dot(self, name, shape):
        dtype, n = self.rng.choice(DOT_TYPES[:-1]), self.rng.choice(SIZES[:-1])
        right = self.operand(dtype, (shape[1], n), 1, "00")
        product = f"pg.dot(pg.{dtype}({name}), {right}, None, {self.precision()})"
        self.define(f"pg.i32({product}) % 5", (shape[0], n))

    def loop(self, name, shape):
        dtype, depth = self.rng.choice(DOT_TYPES[:-1]), self.rng.choice([4, 16, 32, 32])
        trips, total = self.rng.randint(1, 6), "i32" if dtype == "i8" else "f32"
        left = self.operand(dtype, (shape[0], depth), trips, "0k")
        right = self.operand(dtype, (depth, shape[1]), trips, "k0")
        body = [f"    acc = pg.dot({left}, {right}, acc, {self.precision()})"]
        if self.rng.random() < 0.2:
            body.append("    acc = acc - pg.max(acc, 1, keepdims=True)")
        lines = [f"for k in range({trips}):", *body]
        if self.rng.random() < 0.3:
            lines = ["for again in range(2):", *(f"    {line}" for line in lines)]
        acc = f"acc{len(self.tiles)}"
        self.lines += [line.replace("acc", acc) for line in [f"acc = pg.{total}({name})", *lines]]
        self.define(f"pg.i32({acc}) % 5", shape)

    def branch(self, name, shape):
        other = self.fresh(shape[::-1])
        self.define(f"{other}.T if {name}[0, -1] > 0 else {name}", shape)

    def keep(self, name, shape):
        array = self.array(shape, self.rng.choice(DOT_TYPES))
        self.lines.append(f"pg.store({array}, (0, 0), {name})")
        if self.rng.random() < 0.3:
            self.define(f"pg.load({array}, (0, 0), {shape}, 0, (0, 1))", shape)

    def source(self):
        return "\n    ".join(["def program(x):", *self.lines, ""])


def load(array, index, shape, fill=0, offset=None):
    padded = np.pad(array.astype(float), 256, constant_values=fill)
    row, column = 256 + np.multiply(index, shape) + (offset or 0)
    return padded[row : row + shape[0], column : column + shape[1]]


def store(array, index, tile):
    array[...] = tile[: array.shape[0], : array.shape[1]]


def scan(tile, axis, combine, reverse):
    turned = axis if reverse else ()
    running = np.frompyfunc(combine, 2, 1).accumulate(np.flip(tile, turned).astype(object), axis)
    return np.flip(running.astype(float), turned)


IN_NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in [*REDUCTIONS, "where", "arange", "cumsum", "sort"]},
    **{name: getattr(np, name) for name in ["flip", "concatenate", "stack", "take_along_axis"]},
    argsort=lambda tile, axis: np.argsort(tile, axis, kind="stable"),
    scan=scan,
    reduce=lambda tile, axis, combine, _: np.take(scan(tile, axis, combine, False), [-1], axis),
    **dict.fromkeys([*DOT_TYPES, "i32"], lambda tile: tile),
    dot=lambda a, b, acc, precision: a @ b + (0 if acc is None else acc),
    load=load,
    store=store,
)


@pytest.mark.parametrize("seed", kit.seeds(10))
def test_targets_agree_with_numpy(tmp_path, seed):
    rng = random.Random(seed)
    program = Program(rng)
    expected = [array.astype(float) for array in program.arrays]
    kit.define(program.source(), tmp_path, pg=IN_NUMPY)(expected)
    options = {"num_warps": rng.choice([None, None, 2, 4, 8, 16]), "num_stages": rng.randint(1, 4)}
    chip = rng.choice(["sm_75", "sm_80", "sm_90", "sm_90"])
    kernel = pg.tile_kernel(kit.define(program.source(), tmp_path, pg=pg), **options)
    targets = ["cpu", f"sim:{chip}", f"ptx:{chip}"]
    if not device.problem():
        targets.append("cuda")
    for target in targets:
        arrays = Program(random.Random(seed)).arrays
        try:
            kernel.on(target)[1](arrays)
        except pg.CompileError as error:
            assert "bytes of shared memory" in str(error), program.source()
            pytest.skip("the tiles are too large for this chip")
        for got, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(got.astype(float), wanted, target + program.source())
    assert kernel.compile(program.arrays, target=chip).resources.registers
