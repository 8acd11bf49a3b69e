import numpy as np
import pytest

import playground as pg
from playground import limits
from tests.kit import array

pytestmark = pytest.mark.usefixtures("target")


def test_lines_come_by_block_then_thread_then_program_order(capsys):
    @pg.kernel
    def chat():
        print("before", pg.block_id(), pg.thread_id())
        pg.barrier()
        if pg.thread_id() % 2:
            print("after")

    chat[3, 20]()
    lines = [[f"before {b} {t}", *["after"] * (t % 2)] for b in range(3) for t in range(20)]
    assert capsys.readouterr().out.splitlines() == [line for each in lines for line in each]


def test_values_look_as_they_do_in_python(capsys):
    @pg.kernel
    def show(x, big):
        v = x[0]
        print(v, pg.bf16(1.5), pg.i8(-3), big[0], v > 0, (v, "a", [1]), None, sep="|")
        print(f"{v:.3f} {pg.thread_id():>3} {{%d}} {'<b>'!r} {v=}", end="!\n")
        print()
        x.print(2)

    show[1, 1](array([0.1, 2, 3], pg.f32), array([2**64 - 1], pg.u64))
    assert capsys.readouterr().out.splitlines() == [
        "0.1|1.5|-3|18446744073709551615|True|(0.1, 'a', [1])|None",
        "0.100   0 {%d} '<b>' v=0.1!",
        "",
        "x: [0.1, 2.0]",
    ]


@pytest.mark.parametrize("threads", [2**11, 2**20])
def test_the_cap_says_how_much_was_dropped(capsys, target, threads):
    @pg.kernel
    def flood():
        print(pg.global_id())

    flood[threads // 1024, 1024]()
    *lines, note = capsys.readouterr().out.splitlines()
    assert len(lines) == limits.PRINTED_LINES
    assert f"{threads - limits.PRINTED_LINES:,} more lines were dropped" in note
    if target != "cuda" or threads < 2**19:
        assert lines == [str(k) for k in range(limits.PRINTED_LINES)]


def test_prints_come_before_the_error_and_an_assert_explains_itself(capsys):
    @pg.kernel
    def positive(x):
        i = pg.thread_id()
        print(i)
        assert x[i] > 0, f"x[{i}] is {x[i]} {{sic}}"

    with pytest.raises(pg.KernelError, match=r"x\[i\] > 0: x\[1\] is -2.5 \{sic\}") as caught:
        positive[1, 3](np.array([1, -2.5, -3]))
    assert caught.value.kind == "assert"
    assert capsys.readouterr().out == "0\n1\n2\n"
