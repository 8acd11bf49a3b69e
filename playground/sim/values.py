"""How the simulator holds the value of one SSA name for many threads at once.

    the same in every lane    a NumPy scalar
    different                 an array of shape (lanes,)
    a vector of n elements    an array of shape (n, lanes), or (n, 1) if all lanes agree
    a struct                  a tuple of these

NumPy's broadcasting then mixes them freely. MLIR's integers have no sign, so all are kept signed.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from playground import dtypes
from playground.integers import RAW as RAW
from playground.integers import Function as Function
from playground.integers import Value as Value
from playground.integers import raw as raw
from playground.integers import reinterpret as reinterpret

DType = np.dtype[np.generic]
Array = npt.NDArray[Any]
Mask = npt.NDArray[np.bool_]
Ints = npt.NDArray[np.int64]

DTYPES: dict[str, DType] = {name: each.numpy for name, each in dtypes.BY_MLIR_NAME.items()}


def parse_type(name: str) -> tuple[int, DType]:
    """The number of elements, which is 0 for a scalar, and their dtype."""
    count, _, element = name.rpartition("x")
    return int(count or 0), DTYPES[element]


def stack(*elements: Value) -> Value:
    """The vector of these scalars."""
    vector = np.empty((len(elements), max(each.size for each in elements)), elements[0].dtype)
    for k, element in enumerate(elements):
        vector[k] = element
    return vector


def unstack(vector: Value) -> tuple[Value, ...]:
    """The scalars of this vector."""
    return tuple(vector[:, 0] if vector.shape[1] == 1 else vector)


def positions_by_key(keys: Ints) -> list[Ints]:
    """For each distinct key, the positions at which it is found."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def blend(mask: Mask, chosen: Value, other: Value) -> Value:
    """`chosen` in the lanes of `mask`, and `other` in the rest."""
    if chosen is other:
        return chosen
    if isinstance(chosen, tuple):
        return tuple(blend(mask, *pair) for pair in zip(chosen, other, strict=True))
    if not (chosen.ndim or other.ndim) and chosen.tobytes() == other.tobytes():
        return chosen
    return np.where(mask, chosen, other)
