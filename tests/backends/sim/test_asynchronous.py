"""cp.async, TMA, mbarriers and named barriers, each in a kernel of a few lines."""

import numpy as np
import pytest

import playground as pg
from playground.backends.abi import TensorMap
from playground.language.dialects import nvvm
from tests.backends.sim.helpers import error_of, ints
from tests.backends.sim.raw import kernel, load_all, mutated, run, store_all


def copy(size, sizes, starts, profile=False):
    body = f"""{load_all("size", "i32", 1)}
    {load_all("start", "i32", 1)}
    %own = arith.muli %t, %c{size} : i32
    %to = at(%smem, %own)
    %from = at(%x, %start0)
    nvvm.cp.async.shared.global %to, %from, {size}, cache = ca, %size0
      : !llvm.ptr<3>, !llvm.ptr<1>, i32
    nvvm.cp.async.commit.group
    nvvm.cp.async.wait.group 0
    %y0 = llvm.load %to : !llvm.ptr<3> -> vector<{size}xi8>
    {store_all("y", f"vector<{size}xi8>", 1)}"""
    x, y = np.arange(1, 20, dtype=np.uint8), np.full((len(sizes), size), 99, np.uint8)
    text = kernel("%size: ptr, %start: ptr, %x: ptr, %y: ptr", body)
    args = np.int32(sizes), np.int32(starts), x, y
    return run(text, 1, len(sizes), *args, shared=y.size, profile=profile) or y.tolist()


@pytest.mark.parametrize("size", [4, 8, 16])
def test_cp_async_fills_past_its_source_size_with_zeros(size):
    whole, end, nothing = copy(size, [size, 3, 0], [0, 16, -12345])
    assert whole == list(range(1, size + 1))
    assert (end, nothing) == ([17, 18, 19] + [0] * (size - 3), [0] * size)
    assert copy(size, [0], [10**9]) == [[0] * size]
    assert copy(size, [size, 3, 0], [0, 16, 64], True).global_load_bytes == 24 + size + 3


@pytest.mark.parametrize(
    ("size", "start", "words"),
    [(8, 4, "misaligned"), (4, 16, "out of bounds"), (9, 0, "size of 9")],
)
def test_cp_async_checks_its_source(size, start, words):
    assert words in error_of("bounds", copy, 8, [size], [start]).message


@pytest.mark.parametrize("waiters", [1, 2])
def test_each_of_two_copies_of_the_same_bits_must_be_waited_for(waiters):
    body = f"""
    nvvm.cp.async.shared.global %smem, %x, 4, cache = ca : !llvm.ptr<3>, !llvm.ptr<1>
    nvvm.cp.async.commit.group
    %waits = arith.cmpi ult, %t, %c{waiters} : i32
    scf.if %waits {{
      nvvm.cp.async.wait.group 0
    }}
    nvvm.barrier0
    %y0 = llvm.load %smem : !llvm.ptr<3> -> i32
    {store_all("y", "i32", 1)}"""
    text, y = kernel("%x: ptr, %y: ptr", body), ints(2)

    def launch():
        run(text, 1, 2, ints(1) + 7, y, shared=4)

    if waiters == 1:
        assert "cp.async" in error_of("race", launch).message
    else:
        launch()
        assert y.tolist() == [7, 7]


# Two warps share a ring of two slots. Each thread copies 16 bytes, and reads those of another warp.
RING = kernel(
    "%x: ptr, %y: ptr",
    f"""
    %own = arith.muli %t, %c16 : i32
    %other = arith.xori %own, %c512 : i32
    %to0 = at(%smem, %own)
    %from0 = at(%x, %own)
    nvvm.cp.async.shared.global %to0, %from0, 16, cache = cg : !llvm.ptr<3>, !llvm.ptr<1>
    nvvm.cp.async.commit.group
    %y0 = scf.for %k = %c0 to %c4096 step %c1024 iter_args(%sum = %c0) -> i32 : i32 {{
      %step = arith.addi %k, %c1024 : i32
      %next = arith.addi %step, %own : i32
      %slot = arith.andi %next, %c2047 : i32
      %to = at(%smem, %slot)
      %from = at(%x, %next)
      nvvm.cp.async.shared.global %to, %from, 16, cache = cg : !llvm.ptr<3>, !llvm.ptr<1>
      nvvm.cp.async.commit.group
      nvvm.cp.async.wait.group 1
      nvvm.barrier0
      %now = arith.andi %k, %c1024 : i32
      %place = arith.addi %now, %other : i32
      %p = at(%smem, %place)
      %v = llvm.load %p : !llvm.ptr<3> -> i32
      %more = arith.addi %sum, %v : i32
      nvvm.barrier0
      scf.yield %more : i32
    }}
    // The end.
    {store_all("y", "i32", 1)}""",
)


def ring(text):
    x, y = np.arange(1280, dtype=np.int32).reshape(5, 64, 4), ints(64)
    run(text, 1, 64, x, y, shared=2048)
    assert (y == np.roll(x[:4, :, 0].sum(axis=0), 32)).all()


def test_a_ring_of_copies():
    ring(RING)


@pytest.mark.parametrize(
    ("old", "new", "which", "words"),
    [
        ("wait.group 1", "wait.group 2", 0, "cp.async by thread 32 of block 0 writes it"),
        ("nvvm.barrier0", "", 0, "a wait tells only the thread that runs it"),
        ("nvvm.barrier0", "", 1, "reads it and a cp.async by thread 0 of block 0 writes it"),
        ("// The end.", "llvm.store %t, %to0 : i32, !llvm.ptr<3>", 0, "earlier cp.async"),
    ],
)
def test_mistakes_in_a_ring_of_copies(old, new, which, words):
    assert words in error_of("race", ring, mutated(RING, old, new, which)).message


def test_a_dropped_barrier_does_not_read_like_a_dropped_wait():
    no_wait = error_of("race", ring, mutated(RING, "wait.group 1", "wait.group 2", 0))
    assert "no wait says" in no_wait.message and "wait_group" in no_wait.fix
    no_barrier = error_of("race", ring, mutated(RING, "nvvm.barrier0", "", 0))
    assert "has been waited for" in no_barrier.message and "no wait" not in no_barrier.message
    assert no_barrier.fix.startswith("put a barrier after the wait")


def test_a_slot_is_not_free_while_another_warp_may_run_ldmatrix_on_it():
    load = """%v = nvvm.ldmatrix %p {num = 1 : i32, layout = #nvvm.mma_layout<row>,
      eltType = #nvvm.ld_st_matrix_elt_type<b16>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>}
      : (!llvm.ptr<3>) -> i32 //"""
    text = mutated(RING, "%v = llvm.load", load)

    def launch(text):
        run(text, 1, 64, ints(1280), ints(64), shared=2048)

    launch(text)
    error = error_of("race", launch, mutated(text, "nvvm.barrier0", "", 1))
    assert "different warps" in error.message and "nvvm.ldmatrix" in str(error)


def box_kernel(corner, to, nbytes, start=0):
    """Loads a box, stores it to a second array, and dumps shared memory."""
    rank, constants = (
        len(corner),
        [f"%k{k} = arith.constant {n} : i32" for k, n in enumerate([*corner, *to])],
    )
    first, second = (", ".join(f"%k{k}" for k in ks) for ks in (range(rank), range(rank, 2 * rank)))
    body = f"""{chr(10).join(constants)}
    %bar = at(%smem, %c8192)
    %box = at(%smem, %c{start})
    %one = nvvm.elect.sync -> i1
    scf.if %one {{
      nvvm.prefetch tensormap, %source : !llvm.ptr
      nvvm.mbarrier.init %bar, %c1 : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
    }}
    nvvm.barrier0
    nvvm.mbarrier.arrive.expect_tx %bar, %c{nbytes}, predicate = %one : !llvm.ptr<3>, i32, i1
    %wide = llvm.addrspacecast %box : !llvm.ptr<3> to !llvm.ptr<7>
    nvvm.cp.async.bulk.tensor.shared.cluster.global %wide, %source, %bar, box[{first}]
      predicate = %one : !llvm.ptr<7>, !llvm.ptr
    nvvm.mbarrier.try_wait.parity %bar, %c0, %c1 : !llvm.ptr<3>, i32, i32
    %own = arith.muli %t, %c16 : i32
    scf.for %i = %own to %c{nbytes} step %c512 : i32 {{
      %j = arith.addi %i, %c{start} : i32
      %p = at(%smem, %j)
      %q = at(%dump, %i)
      %v = llvm.load %p : !llvm.ptr<3> -> vector<4xi32>
      llvm.store %v, %q : vector<4xi32>, !llvm.ptr<1>
    }}
    scf.if %one {{
      nvvm.cp.async.bulk.tensor.global.shared.cta %target, %box, box[{second}]
        : !llvm.ptr, !llvm.ptr<3>
      nvvm.cp.async.bulk.commit.group
      nvvm.cp.async.bulk.wait_group 0 {{read}}
      // The end.
    }}"""
    return kernel("%dump: ptr, %x: ptr, %y: ptr, %source: map, %target: map", body)


def whole_chunks(x):
    return *x.shape[:-1], x.shape[-1] + -x.shape[-1] % (16 // x.itemsize)


def tma(x, box, corner, to=None, span=0, start=0, edit=str, blocks=1, **changes):
    """Axes are in NumPy's order here. Returns shared memory, and `y` with its padding."""
    y = np.full_like(x.base if x.base is not None else x, 7).ravel()
    y = np.lib.stride_tricks.as_strided(y, whole_chunks(x), x.strides)
    dump = np.zeros(box, x.dtype)
    map_ = TensorMap(1, x.shape[::-1], x.strides[-2::-1], box[::-1], span)._replace(**changes)
    text = box_kernel(corner[::-1], (to or corner)[::-1], dump.nbytes, start)
    run(edit(text), blocks, 32, dump, x, y, shared=8200, maps=[map_, map_._replace(slot=2)])
    return dump, y


def numbered(*shape, dtype=np.int16):
    """Rows are padded to 16 bytes, as a map needs."""
    padded = *shape[:-1], -(-shape[-1] // 16) * 16
    return np.arange(10, 10 + np.prod(padded)).astype(dtype).reshape(padded)[..., : shape[-1]]


@pytest.mark.parametrize(
    ("shape", "box", "corner", "to", "dtype"),
    [
        ((21,), (32,), (-4,), (4,), np.float32),
        ((5, 19), (4, 16), (-1, 8), (3, 8), np.int16),
        ((5, 19), (4, 16), (50, 0), (50, 0), np.int16),
        ((3, 4, 33), (2, 3, 32), (2, -2, 16), (0, 2, 16), np.int8),
        ((2, 3, 2, 6), (2, 2, 2, 4), (0, 2, 0, 4), (1, 0, 1, 0), np.float64),
        ((2, 2, 3, 2, 16), (1, 2, 2, 3, 8), (1, 0, -1, 0, 8), (0, 1, 0, 0, 0), np.float16),
    ],
)
def test_a_box_is_filled_with_zeros_and_cut_off_outside_the_tensor(shape, box, corner, to, dtype):
    x = numbered(*shape, dtype=dtype)
    want_box, want_y = np.zeros(box, dtype), np.full(whole_chunks(x), 7, dtype)
    for index in np.ndindex(box):
        source, target = np.add(index, corner), np.add(index, to)
        if (source >= 0).all() and (source < shape).all():
            want_box[index] = x[tuple(source)]
        if (target < want_y.shape).all():  # A store is cut off only at the next 16 bytes.
            want_y[tuple(target)] = want_box[index]
    dump, y = tma(x, box, corner, to)
    np.testing.assert_array_equal(dump, want_box)
    np.testing.assert_array_equal(y, want_y)
    assert np.count_nonzero(y.base.base != 7) == np.count_nonzero(want_y != 7)


@pytest.mark.parametrize(
    ("span", "start", "rows"),
    [
        (32, 0, "01 01 01 01 10 10 10 10"),
        (64, 0, "0123 0123 1032 1032 2301 2301 3210 3210"),
        (64, 256, "2301 2301 3210 3210 0123 0123 1032 1032"),
        (128, 0, "01234567 10325476 23016745 32107654 45670123 54761032 67452301 76543210"),
    ],
)
def test_a_swizzle_reorders_the_chunks_of_each_row(span, start, rows):
    x = numbered(16, span // 2)
    order = np.array([list(map(int, row)) for row in rows.split()] * 2)
    dump, y = tma(x, x.shape, (0, 0), span=span, start=start)
    assert (dump.reshape(16, -1, 8) == x.reshape(16, -1, 8)[np.arange(16)[:, None], order]).all()
    assert (y == x).all()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": numbered(8, 72)[:, 4:68]}, "start on a multiple of 16"),
        ({"strides_bytes": (120,)}, "each stride"),
        ({"strides_bytes": (256,)}, "inside the array"),
        ({"strides_bytes": ()}, "one stride fewer"),
        ({"sizes": (64, 0)}, "each size"),
        ({"box": (257, 8)}, "1 to 256"),
        ({"box": (4, 4)}, "row of the box must be a multiple"),
        ({"span": 48}, "0, 32, 64 or 128"),
        ({"span": 32}, "no longer than the swizzle"),
        ({"span": 128}, "fill the swizzle"),
    ],
)
def test_a_map_that_breaks_a_rule_is_refused(changes, words):
    with pytest.raises(pg.LaunchError, match=words):
        tma(**{"x": numbered(8, 64), "box": (4, 32), "corner": (0, 0)} | changes)


def test_each_map_parameter_needs_a_map():
    with pytest.raises(pg.LaunchError, match="takes 1 tensor maps, and the launch gives 0"):
        run(kernel("%m: map", ""), 1, 1)


def changing(old, new=""):
    return {"edit": lambda text: mutated(text, old, new)}


LOAD_WAIT = "nvvm.mbarrier.try_wait.parity %bar, %c0, %c1 : !llvm.ptr<3>, i32, i32"
READ_BACK = "%z = llvm.load %y : !llvm.ptr<1> -> i32"
LOAD_AGAIN = """nvvm.cp.async.bulk.tensor.shared.cluster.global %wide, %source, %bar, box[%c0, %c0]
  : !llvm.ptr<7>, !llvm.ptr"""


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"start": 64}, "bounds", "multiple of 128 bytes"),
        ({"start": 8064}, "bounds", "256 bytes at byte 8064 of shared memory, which has 8200"),
        ({"corner": (0, 4)}, "bounds", "first one a multiple of 8"),
        ({"corner": (-1, 0)}, "bounds", "only a load may start at negative"),
        (changing("box[%k0, %k1]", "box[%k0]"), "bounds", "1 coordinates for a map of rank 2"),
        (changing(LOAD_WAIT), "race", "a TMA load by thread 0 of block 0 writes it and thread 0"),
        (changing("%bar, %c0, %c1", "%bar, %c1, %c1"), "barrier", "deadlock"),
        (changing("nvvm.mbarrier.init", "//"), "uninitialized", "not initialised"),
        (changing("%bar, %c1 :", "%bar, %c0 :"), "barrier", "a count of 0"),
        (
            changing("nvvm.fence.mbarrier.init", "llvm.store %t, %bar : i32, !llvm.ptr<3>"),
            "uninitialized",
            "has been overwritten",
        ),
        (
            changing("nvvm.fence.mbarrier.init", "nvvm.mbarrier.inval %bar : !llvm.ptr<3>"),
            "uninitialized",
            "not initialised",
        ),
        (changing("nvvm.cp.async.bulk.commit.group"), "race", "TMA store may still be reading"),
        (changing("// The end.", READ_BACK), "race", "race on arg2[0, 0]: a TMA store"),
        (changing("// The end.", LOAD_AGAIN), "race", "reads it and a TMA load"),
    ],
)
def test_mistakes_with_tma(changes, kind, words):
    options = {"x": numbered(8, 64), "box": (4, 32), "corner": (0, 0)} | changes
    assert words in str(error_of(kind, lambda: tma(**options)))


def test_a_block_must_not_end_before_its_loads():
    far = "%p = llvm.getelementptr %wide[1024] : (!llvm.ptr<7>) -> !llvm.ptr<7>, i8\n"
    options = changing("// The end.", far + LOAD_AGAIN.replace("%wide", "%p"))
    error = error_of("race", lambda: tma(numbered(8, 64), (4, 32), (0, 0), **options))
    assert "TMA load may still be writing" in error.message


def test_a_store_can_be_read_back_after_a_full_wait():
    x, options = numbered(4, 32), changing("{read}", "\n" + READ_BACK)
    assert (tma(x, (4, 32), (0, 0), **options)[1] == x).all()


# Warp 0 hands three values to each thread of warp 1, through one slot.
HANDOFF = """
%full = at(%smem, %c128)
%empty = at(%smem, %c136)
%lane = arith.andi %t, %c31 : i32
%own = arith.muli %lane, %c4 : i32
%p = at(%smem, %own)
%first = arith.cmpi eq, %t, %c0 : i32
%leader = arith.cmpi eq, %lane, %c0 : i32
%gives = arith.cmpi eq, %t, %lane : i32
nvvm.mbarrier.init %full, %c32, predicate = %first : !llvm.ptr<3>, i32, i1
nvvm.mbarrier.init %empty, %c1, predicate = %first : !llvm.ptr<3>, i32, i1
nvvm.barrier0
%y0 = scf.for %k = %c0 to %c3 step %c1 iter_args(%sum = %c0) -> i32 : i32 {
  %parity = arith.andi %k, %c1 : i32
  %more = scf.if %gives -> i32 {
    %v = arith.addi %k, %t : i32
    llvm.store %v, %p : i32, !llvm.ptr<3>
    GIVE
    scf.yield %sum : i32
  } else {
    TAKE
    %v = llvm.load %p : !llvm.ptr<3> -> i32
    %added = arith.addi %sum, %v : i32
    FREE
    scf.yield %added : i32
  }
  scf.yield %more : i32
}
"""
WARP_BARRIER = "%all = arith.constant -1 : i32\nnvvm.bar.warp.sync %all : i32"
WITH_MBARRIERS = {
    "GIVE": """nvvm.mbarrier.arrive %full : !llvm.ptr<3>
      nvvm.mbarrier.try_wait.parity %empty, %parity, %c1 : !llvm.ptr<3>, i32, i32""",
    "TAKE": "nvvm.mbarrier.try_wait.parity %full, %parity, %c1 : !llvm.ptr<3>, i32, i32",
    "FREE": f"{WARP_BARRIER}\nscf.if %leader {{ nvvm.mbarrier.arrive %empty : !llvm.ptr<3> }}",
}
WITH_NAMED_BARRIERS = {
    "GIVE": """nvvm.barrier.arrive id = %c1 number_of_threads = %c64
      nvvm.barrier id = %c2 number_of_threads = %c64""",
    "TAKE": "nvvm.barrier id = %c1 number_of_threads = %c64",
    "FREE": "nvvm.barrier.arrive id = %c2 number_of_threads = %c64",
}


def handoff(parts):
    body, y = HANDOFF + store_all("y", "i32", 1), ints(64)
    for name, text in parts.items():
        body = body.replace(name, text)
    run(kernel("%y: ptr", body), 3, 64, y, shared=144)
    assert (y[32:] == 3 * np.arange(32) + 3).all()


@pytest.mark.parametrize("parts", [WITH_MBARRIERS, WITH_NAMED_BARRIERS])
def test_barriers_order_the_threads_that_use_them(parts):
    handoff(parts)


def test_one_arrival_does_not_speak_for_the_plain_reads_of_its_warp():
    parts = WITH_MBARRIERS | {"FREE": mutated(WITH_MBARRIERS["FREE"], WARP_BARRIER)}
    assert "thread 33 of block 0 reads it" in error_of("race", handoff, parts).message


@pytest.mark.parametrize(
    ("take", "kind", "words"),
    [
        (
            "nvvm.barrier.arrive id = %c1 number_of_threads = %c64",
            "race",
            "race on byte 0 of shared memory",
        ),
        (
            "nvvm.barrier id = %c3 number_of_threads = %c64",
            "barrier",
            "barrier 3, which 32 of its 64",
        ),
        ("nvvm.barrier id = %c1 number_of_threads = %c96", "barrier", "where others count 64"),
        ("nvvm.barrier id = %c16 number_of_threads = %c64", "barrier", "names barrier 16"),
        ("nvvm.barrier id = %c1 number_of_threads = %c48", "barrier", "for 48 threads"),
    ],
)
def test_mistakes_with_named_barriers(take, kind, words):
    assert words in error_of(kind, handoff, WITH_NAMED_BARRIERS | {"TAKE": take}).message


def test_a_wait_that_a_gpu_could_pass_on_an_old_phase_orders_nothing():
    """Parity 1 means phase 1 only to a thread that knows phase 0 to be over."""
    body = """
    %bar = at(%smem, %c8)
    %first = arith.cmpi eq, %t, %c0 : i32
    nvvm.mbarrier.init %bar, %c1, predicate = %first : !llvm.ptr<3>, i32, i1
    nvvm.barrier0
    scf.if %first {
      nvvm.mbarrier.arrive %bar : !llvm.ptr<3>
      nvvm.mbarrier.try_wait.parity %bar, %c0, %c1 : !llvm.ptr<3>, i32, i32
    }
    // Meet.
    scf.if %first {
      llvm.store %t, %smem : i32, !llvm.ptr<3>
      nvvm.mbarrier.arrive %bar : !llvm.ptr<3>
    }
    nvvm.mbarrier.try_wait.parity %bar, %c1, %c1 : !llvm.ptr<3>, i32, i32
    %v = llvm.load %smem : !llvm.ptr<3> -> i32"""
    run(kernel("", mutated(body, "// Meet.", "nvvm.barrier0")), 1, 2, shared=16)
    error_of("race", lambda: run(kernel("", body), 1, 2, shared=16))


def test_a_race_between_ops_with_no_source_is_still_reported():
    text = mutated(RING, "nvvm.barrier0").replace("!llvm.ptr<1>\n", "!llvm.ptr<1> loc(unknown)\n")
    text = text.replace("-> i32\n", "-> i32 loc(unknown)\n")
    error = error_of("race", ring, text)
    assert not error.quotes and "cp.async" in error._repr_html_()


def test_a_python_kernel_can_use_these_ops_on_a_chip_that_has_them():
    @pg.kernel
    def halves(x):
        s, t = pg.shared(128, pg.i32), pg.thread_id()
        s[t] = pg.i32(t) + pg.i32(nvvm.elect_sync(pg.bool_)) * 1000
        nvvm.barrier(None, barrier_id=pg.i32(1 + t // 64), number_of_threads=pg.i32(64))
        x[t] = s[t ^ x[t]]

    x = np.full(128, 32, np.int32)
    halves.on("sim:sm_90")[1, 128](x)
    assert x[:2].tolist() == [1032, 33]
    error = error_of("race", halves.on("sim:sm_90")[1, 128], np.full(128, 64, np.int32))
    assert "race on s[64]" in error.message
    with pytest.raises(pg.CompileError, match=r"(?s)sm_80 cannot run.*elect_sync.*sim:sm_90"):
        halves.on("sim:sm_80")[1, 128](x)
