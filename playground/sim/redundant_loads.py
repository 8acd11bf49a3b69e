"""Loads that several threads of a block make at one address, of which only the first may count.

Where a tile has fewer elements than the block has threads, Triton gives each element to several
threads. All of them load it, and a predicate lets only the first one store it. In `x[i] *= 2` the
other loads are *redundant*: they race with that store, but what they read goes nowhere. So such a
race is judged as poison.py judges an uninitialised read: it is an error if the value matters.
"""

from __future__ import annotations

import numpy as np

from playground.limits import BLOCK_THREADS
from playground.sim import races
from playground.sim.accesses import Access
from playground.sim.values import Ints, Value


def read(access: Access, index: Ints, size: int) -> Value:
    """The words of `size` bytes at `index`, in global memory."""
    storage, poison = access.window.storage, access.batch.simulation.poison
    words = storage.words(size)[index]
    if not (storage.shadow and poison) or (np.diff(access.places) > 0).all():
        races.read(access)
        return words
    blocks = access.batch.serials[access.lanes] // BLOCK_THREADS
    _, firsts = np.unique((blocks - blocks[0]) * storage.end + access.places, return_index=True)
    is_redundant = np.ones(len(access.lanes), np.bool_)
    is_redundant[firsts] = False
    races.read(access.only(~is_redundant))
    if is_redundant.any():
        races.redundant_read(access.only(is_redundant))
    if access.instruction not in poison.altered:
        return words
    others = poison.pattern_for(access.instruction).view(words.dtype)
    return np.where(is_redundant, others[index % len(others)], words)
