import itertools

import numpy as np
import pytest

import playground as pg
from playground.language.dialects import nvvm
from tests.backends.sim.helpers import error_of, ints
from tests.kit import line_of

ALSO_ON_PTX = True


@pg.kernel
def rotate(x, shift, SYNC: pg.Const[str]):
    s = pg.shared(64, pg.i32)
    t = pg.thread_id()
    s[t] = x[t]
    if SYNC == "block":
        pg.barrier()
    elif SYNC == "warp":
        nvvm.bar_warp_sync(pg.i32(-1))
    elif SYNC == "shuffle":
        pg.shuffle(t, 0)
    x[t] = s[t ^ shift]


@pytest.mark.parametrize(("shift", "why"), [(1, "lanes of a warp"), (32, "different warps")])
def test_a_missing_barrier_is_found_though_the_answer_would_be_right(shift, why):
    error = error_of("race", rotate[1, 64], ints(64), shift, "")
    write, read = line_of(rotate, "s[t] = x[t]"), line_of(rotate, "x[t] = s[")
    assert why in error.message and f"s[{shift}]" in error.message
    assert [(a.thread[0], a.verb, a.quotes[0].line) for a in error.accesses] == [
        (shift, "writes", write),
        (0, "reads", read),
    ]
    assert f"pg.barrier() between line {write} and line {read}" in error.fix
    assert "s[t] = x[t]" in str(error) and "x[t] = s[t ^ shift]" in str(error)


def test_what_each_kind_of_barrier_orders():
    for shift, sync in [(0, ""), (1, "warp"), (32, "block")]:
        x = np.arange(64, dtype=np.int32)
        rotate[1, 64](x, shift, sync)
        assert x.tolist() == [t ^ shift for t in range(64)]
    error_of("race", rotate[1, 64], ints(64), 32, "warp")
    error_of("race", rotate[1, 64], ints(64), 1, "shuffle")


def test_warp_barriers_with_different_masks_chain():
    @pg.kernel
    def relay(x, SECOND: pg.Const[int]):
        t = pg.thread_id()
        if t == 0:
            x[0] = 7
        if t < 2:
            nvvm.bar_warp_sync(pg.i32(0b0011))
        if SECOND >> t & 1:
            nvvm.bar_warp_sync(pg.i32(SECOND))
        if t == 2:
            x[1] = x[0]

    x = ints(2)
    relay[1, 4](x, 0b0110)
    assert x[1] == 7
    error_of("race", relay[1, 4], ints(2), 0b1100)


def test_the_barrier_at_the_end_of_a_loop():
    @pg.kernel
    def tiles(x, out):
        s, t = pg.shared(32, pg.i32), pg.thread_id()
        for k in range(2):
            s[t] = x[32 * k + t]
            pg.barrier()
            out[t] += s[31 - t]

    error = error_of("race", tiles[1, 32], ints(64), ints(32))
    assert (
        f"after line {line_of(tiles, 'out[t] +=')}, before the loop's next iteration" in error.fix
    )


def test_a_scan_in_place_must_be_split():
    @pg.kernel
    def scan(x):
        t = pg.thread_id()
        if t > 0:
            x[t] += x[t - 1]

    assert "read into a variable" in error_of("race", scan[1, 8], ints(8)).fix


def test_a_sum_without_atomics():
    @pg.kernel
    def total(out):
        out[0] += 1

    assert "pg.atomic_add" in error_of("race", total[1, 2], ints(1)).fix
    assert "different blocks" in error_of("race", total[2, 1], ints(1)).message


def test_a_barrier_does_not_order_blocks_however_far_apart():
    @pg.kernel
    def ends(x):
        if pg.global_id() == 0:
            x[0] = 1
        pg.barrier()
        if pg.block_id() == pg.grid_dim() - 1 and pg.thread_id() == 3:
            x[1] = x[0]

    error = error_of("race", ends[100, 1024], ints(2))
    assert (error.thread, error.block) == ((3, 0, 0), (99, 0, 0))
    assert "two launches" in error.fix


def test_threads_may_store_the_same_value():
    @pg.kernel
    def flag(x, out, then):
        if x[pg.global_id()] > 0:
            out[0] = x[pg.global_id()]
        if pg.global_id() == 63 and then > 0:
            out[0 if then == 1 else 1] = out[0] + 1 if then == 2 else 5

    out, x = ints(2), ints(64) + 1
    flag[2, 32](x, out, 0)
    assert out[0] == 1
    error_of("race", flag[2, 32], x, ints(2), 1)
    error_of("race", flag[2, 32], x, ints(2), 2)
    x[5] = 2
    assert "thread 5 of block 0" in error_of("race", flag[2, 32], x, ints(2), 0).message


def test_an_atomic_races_with_a_plain_access():
    @pg.kernel
    def histogram(out, BEFORE: pg.Const[bool], AFTER: pg.Const[bool]):
        bins, t = pg.shared(64, pg.i32), pg.thread_id()
        bins[t] = 0
        if BEFORE:
            pg.barrier()
        pg.atomic_add(bins, t % 4, 1)
        if AFTER:
            pg.barrier()
        out[t] = bins[t]

    out = ints(64)
    histogram[1, 64](out, True, True)
    assert out[:5].tolist() == [16, 16, 16, 16, 0]
    assert "atomically" in error_of("race", histogram[1, 64], out, False, True).message
    assert "atomically" in error_of("race", histogram[1, 64], out, True, False).message


@pg.kernel
def copy(source, target):
    i = pg.global_id()
    target[i] = source[i]


def test_arguments_that_overlap():
    x = np.arange(65, dtype=np.int32)
    copy[2, 32](x, x)
    copy[1, 32](x[0:64:2], x[1:64:2])
    assert x[:4].tolist() == [0, 0, 2, 2]
    assert "target[1]" in error_of("race", copy[2, 32], x[1:], x[:-1]).message


def test_accesses_of_different_widths():
    @pg.kernel
    def mixed(words, bytes_, at):
        t = pg.thread_id()
        if t == 0:
            pg.store_vector(words, 0, (1, 2, 3, 4))
        else:
            bytes_[at] = 9

    x = ints(8)
    mixed[1, 2](x, x.view(np.uint8), 16)
    assert x[:5].tolist() == [1, 2, 3, 4, 9]
    message = error_of("race", mixed[1, 2], x, x.view(np.uint8), 15).message
    assert "bytes_[15]" in message or "byte 15 of words" in message


def test_a_huge_array_is_watched_only_where_it_is_touched():
    @pg.kernel
    def far(x, step):
        x[len(x) - 1 - pg.thread_id() // step * 1_000_003] = pg.u8(pg.thread_id())

    x = np.zeros(2**31 + 64, np.uint8)
    far[1, 64](x, 1)
    assert x[-1 - 63 * 1_000_003] == 63
    assert f"x[{len(x) - 1}]" in error_of("race", far[1, 64], x, 2).message


def test_a_failed_check_is_the_cause_of_what_follows():
    @pg.kernel
    def gather(index, out):
        out[index[pg.thread_id()]] = pg.thread_id()

    error_of("bounds", gather[1, 8], np.arange(4), ints(8))


def test_prints_come_out_before_the_error(capsys):
    @pg.kernel
    def noisy(out):
        print("thread", pg.thread_id())
        out[0] = pg.thread_id()

    error_of("race", noisy[1, 2], ints(1))
    assert capsys.readouterr().out == "thread 0\nthread 1\n"


def test_with_device_arrays_the_error_waits_like_any_other():
    x = pg.to_device(ints(64))
    rotate[1, 64](x, 1, "")
    error_of("race", pg.synchronize)


def test_the_picture_shows_both_lines_as_text():
    @pg.kernel
    def marked_up(out):
        out[0] = pg.thread_id()  # <script>

    html = error_of("race", marked_up[1, 2], ints(1))._repr_html_()
    assert html.count("&lt;script&gt;") == 2 and "<script>" not in html
    assert "thread 0 of block 0" in html and "thread 1 of block 0" in html


@pg.kernel
def scripted(script, x):
    """script[step, thread] is 0, or 1 + cell to read, or -1 - cell to write."""
    i = pg.global_id()
    for step in range(script.shape[0]):
        if script[step, i] > 0:
            assert x[script[step, i] - 1] >= 0
        elif script[step, i] < 0:
            x[-script[step, i] - 1] = 1 + step * 1000 + i
        if step % 2 == 1:
            pg.barrier()


def test_random_scripts_agree_with_comparing_every_pair_of_accesses():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        script = np.zeros((6, 2 * 40), np.int64)
        threads = random.choice([0, 1, 2, 39, 40], 8, p=[0.3, 0.3, 0.2, 0.15, 0.05])
        script[random.integers(0, 6, 8), threads] = random.choice([1, 1, 1, 2, 2, -1, -2], 8)
        racy = any(
            abs(script[a, t]) == abs(script[b, u])
            and min(script[a, t], script[b, u]) < 0
            and t != u
            and (t // 40 != u // 40 or a // 2 == b // 2)
            for (a, t), (b, u) in itertools.combinations(np.argwhere(script), 2)
        )
        verdicts.append(racy)
        if racy:
            error_of("race", scripted[2, 40], script, ints(2))
        else:
            scripted[2, 40](script, ints(2))
    assert 50 < sum(verdicts) < 250
