"""The explorer's lanes and registers are those of the PTX ISA, and of the PTX that we make."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground.notebook.pipelines import pipeline_of
from tests.notebook import node

pytestmark = node.needs_node


@pg.tile_kernel
def product(a, b, c, M: pg.Const, N: pg.Const, K: pg.Const):
    x, y = pg.load(a, (0, 0), (M, K)), pg.load(b, (0, 0), (N, K)).T
    if a.dtype == pg.f32:
        pg.store(c, (0, 0), pg.dot(x, y, precision="tf32"))
    else:
        pg.store(c, (0, 0), pg.dot(x, y))


@pg.tile_kernel
def chained(a, b, c):
    x, y = pg.load(a, (0, 0), (64, 64)), pg.load(b, (0, 0), (64, 64))
    pg.store(c, (0, 0), pg.dot(pg.dot(x, y).astype(pg.f16), y))


def compile_product(chip, dtype, shape=(64, 64, 64), **options):
    a = np.zeros((256, 256), dtype)
    c = np.zeros((256, 256), np.int32 if dtype == np.int8 else np.float32)
    return product.options(**options).compile(a, a, c, *shape, target=chip)


def captions(compiled):
    """For each tile of `assign-layouts`, its op and the caption for each of its elements."""
    function = """({ tilesOf, describeElement }, pipeline) => {
        const [lines] = pipeline.steps.find((step) => step.name === "assign-layouts").listing;
        const range = (size) => [...Array(size).keys()];
        return tilesOf(lines.map((text) => ({ text })), pipeline).map((tile) => [
            tile.op,
            range(tile.shape[0]).map((r) => range(tile.shape[1]).map((c) => describeElement(tile, [r, c]))),
        ]);
    }"""  # noqa: E501
    return node.call("tiles.js", function, pipeline_of(compiled).to_json())


def by_the_isa(letter, itemsize, lane, i):
    """The row and column of element `i` of a lane's fragment, from the ISA's formulas."""
    group, thread = lane >> 2, lane % 4
    if letter in "cd":
        return group + 8 * (i % 4 >= 2), 2 * thread + (i & 1) + 8 * (i // 4)
    if letter == "a":
        return {
            4: (group + 8 * (i in (1, 3)), thread + 4 * (i >= 2)),
            2: (group + 8 * (i in (2, 3, 6, 7)), 2 * thread + (i & 1) + 8 * (i >= 4)),
            1: (group + 8 * (4 <= i < 8 or i >= 12), 4 * thread + (i & 3) + 16 * (i >= 8)),
        }[itemsize]
    return {
        4: (thread + 4 * i, group),
        2: (2 * thread + (i & 1) + 8 * (i >= 2), group),
        1: (4 * thread + (i & 3) + 16 * (i >= 4), group),
    }[itemsize]


CAPTION = re.compile(
    r"\[\d+, \d+\] is in warp (\d+), lane (\d+), register (\d+)(?:, (.*))?\. "
    r"It is ([a-d])(\d+) of the ([\w.]+)\.(m\w+) for rows (\d+)\D\d+ and columns (\d+)\D\d+\."
)
PARTS = {4: [None], 2: ["low half", "high half"], 1: [f"byte {k}" for k in range(4)]}


def check_against_the_isa(table, itemsize, ptx):
    instructions = set()
    for row, column in itertools.product(range(len(table)), range(len(table[0]))):
        found = CAPTION.fullmatch(table[row][column])
        warp, lane, register, part, letter, i, method, shape, top, left = found.groups()
        down, across = by_the_isa(letter, itemsize, int(lane), int(i))
        if method == "wgmma":  # Each warp of the warpgroup has 16 of the rows.
            down += 16 * (int(warp) % 4)
        assert (int(top) + down, int(left) + across) == (row, column)
        word, place = divmod(int(i), 4 // itemsize)
        assert (int(register), part) == (word, PARTS[itemsize][place])
        instructions.add(f"sync.aligned.{shape}.")
    assert len(instructions) == 1 and instructions.pop() in ptx


@pytest.mark.parametrize(
    ("chip", "dtype"),
    [
        ("sm_75", np.float16),
        *(("sm_80", each) for each in (np.float16, ml_dtypes.bfloat16, np.int8, np.float32)),
        *(("sm_90", each) for each in (np.float16, np.int8)),
    ],
)
def test_a_dots_result_and_operands_are_numbered_as_in_the_isa(chip, dtype):
    compiled = compile_product(chip, dtype)
    tiles = dict(captions(compiled))
    assert tiles["vector.contract"][9][3].startswith("[9, 3] is in warp 0, lane 5, register 3.")
    check_against_the_isa(tiles["vector.contract"], 4, compiled.ptx)
    operands = [table for op, table in tiles.items() if op.startswith("operand")]
    assert len(operands) == (0 if chip == "sm_90" else 2)  # wgmma reads them from shared memory.
    for table in operands:
        check_against_the_isa(table, np.dtype(dtype).itemsize, compiled.ptx)


def test_a_wide_result_is_split_as_its_wgmma_instructions_are():
    compiled = compile_product("sm_90", np.float16, (256, 256, 32), num_warps=16)
    table = dict(captions(compiled))["vector.contract"]
    check_against_the_isa(table, 4, compiled.ptx)
    assert "register 3. It is d3 of the wgmma.m64n128k16" in table[9][131]


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_a_result_that_stays_in_registers_is_numbered_as_the_next_dots_a(chip):
    a = np.zeros((64, 64), np.float16)
    compiled = chained.compile(a, a, a.astype(np.float32), target=chip)
    tiles = dict(captions(compiled))
    check_against_the_isa(tiles["arith.truncf"], 2, compiled.ptx)
    assert tiles["arith.truncf"] == tiles["operand A"]


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_90"])
def test_the_ptx_has_an_element_in_the_register_that_is_shown(chip):
    """Adds 1 to one register of the first instruction's result, and sees which sums change."""
    a, c = np.zeros((64, 64), np.float16), np.zeros((64, 64), np.float32)
    sizes = 64, 64, 8 if chip == "sm_75" else 16  # One instruction deep.
    compiled = product.compile(a, a, c, *sizes, target=chip)
    first = re.search(r"mma(?:_async)?\.sync\S+\s+\{([^}]*)\}[^;]*;", compiled.ptx)
    register = first[1].split(",")[3].strip()
    end = re.search(r"wait_group[^;]*;", compiled.ptx).end() if chip == "sm_90" else first.end()
    edited = f"{compiled.ptx[:end]}\nadd.f32 {register}, {register}, 1.0;{compiled.ptx[end:]}"
    kernel = compiled.edit("ptx", edited).kernel
    with pytest.raises(pg.CompileError, match="PTX was edited, and this target has no PTX"):
        kernel.on(f"sim:{chip}")[1](a, a, c, *sizes)
    kernel.on(f"ptx:{chip}")[1](a, a, c, *sizes)
    table = dict(captions(compiled))["vector.contract"]
    changed = [table[row][column] for row, column in np.argwhere(c)]
    assert len(changed) == 128 and all("register 3." in caption for caption in changed)
