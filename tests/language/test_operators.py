"""The table of operators, against Python's syntax and NumPy's functions."""

import ast

import numpy as np
import pytest

from playground.language.operators import BINARY, BY_NODE, COMPARISONS, UNARY, Comparable


class Echo(Comparable):
    def _binary(self, op, left, right):
        return op, left is self

    def _unary(self, op):
        return op


@pytest.mark.parametrize("symbol", BINARY)
def test_a_binary_operator(symbol):
    row, node = BINARY[symbol], ast.parse(f"a {symbol} b", mode="eval").body
    assert BY_NODE[type(node.ops[0] if symbol in COMPARISONS else node.op)] is row
    assert row.function(7, 2) == eval(f"7 {symbol} 2") == getattr(np, row.numpy_name)(7, 2)
    assert row.function(Echo(), 1) == getattr(Echo(), row.method)(1) == (row, True)
    if symbol not in COMPARISONS:
        assert row.function(1, Echo()) == getattr(Echo(), row.reflected_method)(1) == (row, False)


@pytest.mark.parametrize("symbol", UNARY)
def test_a_unary_operator(symbol):
    row = UNARY[symbol]
    assert row.function(-7) == eval(f"{symbol}(-7)") == getattr(np, row.numpy_name)(-7)
    assert row.function(Echo()) is row
