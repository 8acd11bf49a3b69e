import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ptx.nvrtc.programs import Program, integers, launched

TID = np.arange(64)


@pytest.fixture(params=["-lineinfo", "-G"])
def program(request):
    return Program("language.cu", request.param)


def test_structs_by_value(program):
    layout = np.dtype([("c", "i1"), ("d", "f8"), ("s", "i2", 3), ("f", "f4")], align=True)
    mixed, vector = np.array((3, 0.5, (10, 20, 30), 8), layout)[()], np.float32([2, 0, 0, 5])
    arguments = mixed, -4, True, vector.tobytes()
    out = launched(program.structs_by_value[1, 64], 64, *arguments, dtype=np.float64)
    shorts = np.where(TID[:, None] % 3 == range(3), TID[:, None], mixed["s"])
    assert_array_equal(out, 3 + 0.5 * TID + shorts @ [1, 2, 3] + 8 - 4 + 10)


def test_indexed_parameters(program):
    a, b = integers((2, 8))
    out = launched(program.indexed_parameters[1, 64], 64, a.tobytes(), b.tobytes())
    assert_array_equal(out, a[TID % 8] + b[TID // 2 % 8] + 1000 * (TID % 8 == TID // 2 % 8))


def test_small_arguments(program):
    narrow = ((TID * 7 % 256 - TID) * (-1) ** TID).astype(np.int8)
    assert_array_equal(launched(program.small_arguments[1, 64], 64), narrow + 5 * TID + 6)


def test_recursion(program):
    def ping(n, depth):
        if n == 0:
            return depth
        return (2 * ping(n - 2, depth + 1) if n > 1 else -1) + depth + 1

    expected = [1000 * [0, 1, 1, 2, 3, 5, 8, 13, 21][t % 9] + ping(t % 7, 0) for t in TID]
    assert_array_equal(launched(program.recursion[1, 64], 64), expected)


def test_function_pointers_and_virtual_calls(program):
    x = integers(64)
    out = launched(program.function_pointers[1, 64], 64, x)
    assert_array_equal(out, np.choose(TID % 3, [x + TID, x - TID, x * TID]))
    out = launched(program.virtual_calls[1, 64], 64, x)
    assert_array_equal(out, np.where(x & 1, 3 * x * x, 3 + 2 * x))


def test_switch(program):
    code = integers(40, 0, 11)

    def interpret(a):
        b, pc = 1, a % 5
        while pc < len(code) and not (code[pc] == 5 and a % 13 == 0):
            op, pc = int(code[pc]), pc + 1
            pc += op == 6 and b & 1
            b = {1: b ^ a, 3: b if a & 1 else b + 3, 7: a >> 1, 9: b - a}.get(op, b)
            a = {0: a + b, 1: a - 7, 2: a - 7, 4: a * 3 % 1001, 8: a | 16, 10: -a}.get(op, a) & 1023
        return a + b

    out = launched(program.interpreter[1, 64], 64, code, len(code))
    assert_array_equal(out, list(map(interpret, range(64))))


def test_irreducible_loop(program):
    def collatz(x):
        if x == 1:
            return 0
        return 100 + collatz(3 * x + 1) if x % 2 else 1 + x + collatz(x // 2)

    x = integers(64, 1, 27)
    assert_array_equal(launched(program.irreducible[1, 64], 64, x), list(map(collatz, x)))


def test_divergent_loop_with_syncwarp(program):
    x = TID.reshape(2, 32).copy()
    for lanes in range(32, 0, -1):
        x[:, :lanes] += np.roll(x[:, :lanes], -1, axis=1) % 5
    assert_array_equal(launched(program.shrinking_warp[1, 64], x.shape), x)


def test_shuffles_meet_across_a_branch(program):
    x = integers(64)
    odd = x & 1 == 1
    given = np.where(odd, x, x + 1)
    out = launched(program.shuffle_on_both_sides[1, 64], (2, 64), x)
    assert_array_equal(out, [3 * given[TID ^ 1] * odd, given[TID ^ 2] * ~odd])


def test_barriers(program):
    x = integers(64, 0, 100)
    assert_array_equal(launched(program.early_return[1, 96], 41, x, 41), x[40::-1])
    assert_array_equal(launched(program.barriers_in_calls[1, 64], 64, x), x.sum() * TID.sum())
    assert_array_equal(launched(program.volatile_reduction[1, 64], 1, x), x.sum())
    votes = (x > 50).sum() + 100 + 1000 * int(x.max()).bit_length()
    assert_array_equal(launched(program.barrier_votes[1, 64], 64, x), votes)


def test_warp_votes(program):
    x, lane = integers(32, 0, 5), np.arange(32)
    out = launched(program.warp_votes[1, 32], (32, 10), x)
    alike = x[:, None] == x
    expected = [
        (x > 2) @ 2**lane,
        (x == 4).any() + 2 * (x < 4).all() + 4,
        alike @ 2**lane,
        0,
        alike @ lane,
        x.min() - 1 + np.bitwise_xor.reduce(x),
        x[np.where(lane % 8 >= 3, lane - 3, lane)],
        x[np.where(lane % 16 < 11, lane + 5, lane)],
        x[lane // 4 * 4 + (lane + 1) % 4],
        1,
    ]
    assert_array_equal(out.T, np.array(np.broadcast_arrays(*expected)).astype(np.int32))


def test_local_arrays(program):
    x = integers((64, 12))
    assert_array_equal(launched(program.local_arrays[1, 64], x.shape, x), np.sort(x))


def test_variables_have_initial_values_and_keep_new_ones(program):
    weights, words = np.array([[1, -2, 3], [4, 0, 0]]), np.array([list(b"zer"), list(b"one")])
    expected = (weights + words)[TID % 2, TID % 3] + 7 + TID % 3 + 10 + 60
    launch = program.variables[1, 64]
    assert_array_equal(launched(launch, 64), expected)
    assert_array_equal(launched(launch, 64), expected + 1000)


def test_generic_pointers(program):
    x, primes = integers(64), np.array([2, 3, 5, 7])
    expected = np.choose(TID % 4, [x, 2 * TID, -TID, primes[TID // 4 % 4]]) + 1000 * (TID % 4 + 1)
    assert_array_equal(launched(program.generic_pointers[1, 64], 64, x), expected)


def test_dynamic_shared_memory(program):
    x = integers((6, 30), dtype=np.float64)
    launch = program.dynamic_shared.options(shared_bytes=300)[(3, 2), (5, 3, 2)]
    assert_array_equal(launched(launch, x.shape, x, dtype=x.dtype), (x + TID[:30] % 2)[:, ::-1])


def test_cache_hints(program):
    x = integers((64, 4))
    assert_array_equal(launched(program.cache_hints[1, 64], x.shape, x), x[:, ::-1])


def test_printf(program, capfd):
    program.printing[1, 4](-(2**40))
    launched(program.asserting[1, 4], 4, 4)  # Waiting for this flushes the GPU's buffer.
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "-1|    7|ff  |-1099511627776|z|one|2.50|1.000000e+10|005|%\n"
