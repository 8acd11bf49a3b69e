"""How blocks share out work: the tiles of a matmul's result, and the steps of a split loop."""

from playground.backends.tile_sizes import Tiles
from playground.dtypes import u32
from playground.language.arithmetic import minimum
from playground.language.values import Scalar

Index = Scalar | int
Place = tuple[Index, Index, Index]  # A tile's matrix, row and column.

# Blocks that run at the same time take their tiles from this many rows, and so share L2.
_GROUP_ROWS = 8
_MOST_SPLITS = 256  # One tile must hold all the splits of an element, to add them up.


def by_rows(number: Index, down: Index, across: Index) -> Place:
    """The place of the tile with this number, where each matrix has `down` by `across` tiles."""
    return number // (down * across), number // across % down, number % across


def _divide(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """`divmod`, after which LLVM 22 would no longer strength-reduce a loop's addresses."""
    quotient = a // b
    return quotient, a - quotient * b


def by_groups(number: Index, down: Index, across: Index) -> Place:
    """As `by_rows`, but down the columns of a few rows at a time. A GPU divides u32 quickest."""
    number, down, across = u32(number), u32(down), u32(across)
    n, number = _divide(number, down * across)
    group, number = _divide(number, _GROUP_ROWS * across)
    j, i = _divide(number, minimum(down - group * _GROUP_ROWS, _GROUP_ROWS))
    return n, group * _GROUP_ROWS + i, j


def splits_that_fill(processors: int, blocks: int, tiles: Tiles) -> int:
    """How many ways to split each of these blocks, to give every SM one, or two small ones."""
    is_small = tiles.sizes[0] * tiles.sizes[1] <= 64 * 64
    wanted = 2 * processors if is_small else processors
    return min(wanted // blocks, _MOST_SPLITS)


def share_of(steps: Index, split: Index, splits: Index) -> tuple[Index, Index]:
    """The range of a loop's steps that one split takes. The first ones may take one step more."""
    each, left_over = steps // splits, steps % splits
    first = split * each + minimum(split, left_over)
    return first, (split + 1) * each + minimum(split + 1, left_over)
