"""Work on compile-time values ends soon, with its value or with an error on the user's line."""

import collections
import itertools
import math
import operator
import sys

import numpy as np
import pytest

import playground as pg
from playground import limits

HUGE = 10**15  # No machine has the memory or the time for this many of anything.
ITEMS, BITS = "1,048,576 items", "262,144 bits"
COUNT = np.int64(HUGE)
COLUMN = np.ones((10**7, 1), bool)
CYCLE = [1]
CYCLE.append(CYCLE)


class Faulty:
    def __init__(self, error):
        self.error = error

    @property
    def value(self):
        raise self.error

    @property
    def endless(self):
        return self.endless

    def __len__(self):
        raise self.error

    def __iter__(self):
        while True:
            yield 0


EXITS, STOPS, FULL, OWN = map(Faulty, (SystemExit, StopIteration, MemoryError, RuntimeError("no")))


def grown(value, step):
    for _ in pg.static_range(100):
        value = step(value)
    return value


def extended(items):
    items.extend(items)
    return items


def spliced(items):
    items[:0] = items
    return items


def trace(function):
    kernel = pg.kernel(lambda: print(function(), end=""))
    return kernel.specialize(kernel.bind((), {})).trace


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: [0] * HUGE, ITEMS),
        (lambda: COUNT * (0,), ITEMS),
        (lambda: "a" * HUGE, ITEMS),
        (lambda: [[[0] * 2000] * 2000], ITEMS),
        (lambda: ((2**4000) ** 10)[0], "an integer of 40,001 bits"),
        (lambda: operator.mul(b"a", HUGE), ITEMS),
        (lambda: [0].__rmul__(HUGE), ITEMS),
        (lambda: "a".ljust(HUGE), ITEMS),
        (lambda: (1).to_bytes(HUGE), ITEMS),
        (lambda: ("a" * 10**6).replace("a", "b" * 10**6), ITEMS),
        (lambda: ("a" * 10**6).join(["b"] * 10**6), ITEMS),
        (lambda: f"{1:{HUGE}}", ITEMS),
        (lambda: f"{pg.thread_id():{HUGE}}", ITEMS),
        (lambda: format(1.0, ".2000000000f"), ITEMS),
        (lambda: "{:{}}".format(1, HUGE), ITEMS),
        (lambda: "%*d" % (HUGE, 1), ITEMS),  # noqa: UP031
        (lambda: sorted(range(HUGE)), ITEMS),
        (lambda: np.sum(range(HUGE)), ITEMS),
        (lambda: collections.deque(range(HUGE), 1), ITEMS),
        (lambda: range(HUGE).count(0.5), ITEMS),
        (lambda: "a" in range(HUGE), ITEMS),
        (lambda: itertools.product((0, 1), repeat=HUGE), ITEMS),
        (lambda: itertools.islice(range(HUGE), HUGE - 1, HUGE), ITEMS),
        (lambda: COLUMN + COLUMN.T, ITEMS),
        (lambda: grown("a", lambda text: text + text), ITEMS),
        (lambda: grown("a", lambda text: f"{text}{text}"), ITEMS),
        (lambda: grown((), lambda pair: (pair, pair)), ITEMS),
        (lambda: grown([0] * 2**19, lambda items: items + items), ITEMS),
        (lambda: grown([0] * 2**19, extended), ITEMS),
        (lambda: grown([0] * 2**15, spliced), "too long to unroll"),
        (lambda: 10**10**10, BITS),
        (lambda: 1 << HUGE, BITS),
        (lambda: (2**4000) ** 4000, BITS),
        (lambda: pow(2**4000, 4000), BITS),
        (lambda: pow(3, (2**4000) ** 60, (2**4000) ** 60 + 1), BITS),
        (lambda: operator.pow(10, HUGE), BITS),
        (lambda: round(5, -HUGE), BITS),
        (lambda: math.factorial(HUGE), BITS),
        (lambda: math.comb(HUGE, HUGE // 2), BITS),
        (lambda: math.prod([2**4000] * 40_000), BITS),
        (lambda: grown(3, lambda n: n * n), BITS),
        (lambda: np.ones(HUGE), "cannot create a NumPy array"),
        (lambda: list(range(HUGE)), "50,000 ops"),
        (lambda: sum(range(HUGE)), "50,000 ops"),
        (lambda: itertools.count(), "too long to unroll"),
        (lambda: sum(OWN), "too long to unroll"),
        (lambda: 1 in OWN, "100,000 calls"),
        (lambda: EXITS.value, "SystemExit"),
        (lambda: len(EXITS), "SystemExit"),
        (lambda: STOPS.value, "StopIteration"),
        (lambda: FULL.value, "out of memory"),
        (lambda: OWN.value, "RuntimeError: no"),
        (lambda: OWN.endless, "recursion went too deep"),
        (lambda: f"{CYCLE}", "recursion went too deep"),
        (lambda: CYCLE == [1, CYCLE], "recursion went too deep"),
        (lambda: sys.exit(), "cannot run in a kernel"),
    ],
)
def test_it_is_refused_on_its_line(function, message, monkeypatch):
    monkeypatch.setattr(limits, "PYTHON_CALLS", 100_000)
    with pytest.raises(pg.CompileError, match=message) as error:
        trace(function)
    lines = [quote.line for quote in error.value.quotes]
    assert function.__code__.co_firstlineno in lines and error.value.fix


def test_what_is_cheap_is_worked_out():
    def values():
        first = list(itertools.islice(range(HUGE), 2)), range(HUGE).index(HUGE - 1)
        numbers = math.comb(HUGE, 2), math.factorial(5000) % 10007, pow(3, HUGE, 7), 1**HUGE
        return first, numbers, len([0] * 10**5), len([] * HUGE), f"{1:03}"

    assert "".join(trace(values).messages[0].parts) == str(values())
    found = trace(lambda: (0.5 in range(HUGE), 1e14 in range(HUGE), -COUNT in range(HUGE)))
    assert "".join(found.messages[0].parts) == "(False, True, False)"
