"""Random numbers from Philox 4x32-10, a generator that has no state.

It scrambles a counter under a key, much as a cipher does, so any thread can make any number of the
sequence at once. See Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3"
(SC 2011). The key is the seed, and the counter's two high words are zero.

This code runs on a kernel's numbers and, outside a kernel, on NumPy's scalars.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from playground.dtypes import f32, i32, u32, u64
from playground.language.broadcasting import elementwise
from playground.language.dispatch import overridable
from playground.language.maths import polynomial, sqrt, strict_floats
from playground.language.values import require_integer

_ROUNDS = 10
_MULTIPLIERS = (0xD251_1F53, 0xCD9E_8D57)
_KEY_STEPS = (0x9E37_79B9, 0xBB67_AE85)  # The fractions of the golden ratio and of sqrt(3).
_LOW_HALF = 0xFFFF_FFFF


def philox(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    """Four random words, from four words of counter and two of key. Each word is a u32.

    Between rounds, a word is the low half of a u64, whose high half is ignored. A CPU's vector unit
    multiplies words that lie like this, and would otherwise repack them in every round.
    """
    a, b, c, d = map(u64, counter)
    key = list(map(u64, key))
    for _ in range(_ROUNDS):
        first, second = (a & _LOW_HALF) * _MULTIPLIERS[0], (c & _LOW_HALF) * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ key[0], second, (first >> 32) ^ d ^ key[1], first
        key = [key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]]
    return list(map(u32, (a, b, c, d)))


def _words(name: str, seed: object, counter: object) -> list[Any]:
    key = u64(require_integer(seed, f"the seed of pg.{name}"))
    count = u64(require_integer(counter, f"the counter of pg.{name}"))
    return philox([u32(count), u32(count >> 32), u32(0), u32(0)], [u32(key), u32(key >> 32)])


@elementwise
def _bits(seed: object, counter: object) -> Any:
    return _words("randint", seed, counter)[0]


@elementwise
def _uniform(seed: object, counter: object) -> Any:
    """An f32 holds 24 bits exactly, so nothing is rounded up to 1."""
    return f32(i32(_words("rand", seed, counter)[0] >> 8)) * 2.0**-24


@elementwise
def _normal(seed: object, counter: object) -> Any:
    """The Box-Muller transform.

    Each target's `log` and `sin` differ in their last bits. So these are built here from the
    operations that IEEE 754 fixes exactly.
    """
    first, second, _, _ = _words("randn", seed, counter)
    with strict_floats():
        radius = sqrt(-2 * _log((f32(first) + 0.5) * 2.0**-32))
        angle = f32(i32(second)) * (math.pi * 2.0**-32)  # From -pi / 2 to pi / 2.
        taylor = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
        return radius * (angle * polynomial(angle * angle, taylor))


def _log(x: Any) -> Any:
    """With x = 2**e * m and m near 1, log m is 2 * atanh(s) for a small s = (m - 1) / (m + 1)."""
    bits = x.view(i32)
    exponent = (bits - f32(0.5**0.5).view(i32)) >> 23
    m = (bits - (exponent << 23)).view(f32)
    s = (m - 1) / (m + 1)
    return f32(exponent) * math.log(2) + s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])


@overridable
def randint(seed: object, counter: object) -> Any:
    """A u32 of 32 random bits. The same two integers always give the same result."""
    return _bits(seed, counter)


@overridable
def rand(seed: object, counter: object) -> Any:
    """A random f32 in [0, 1). The same two integers always give the same result."""
    return _uniform(seed, counter)


@overridable
def randn(seed: object, counter: object) -> Any:
    """A random f32 from the normal distribution with mean 0 and variance 1."""
    return _normal(seed, counter)
