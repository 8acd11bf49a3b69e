"""Loads that several threads of a block make at one address, of which only the first may count.

Where a tile has fewer elements than the block has threads, Triton gives each element to several
threads. All of them load it, and a predicate lets only the first one store it. In `x[i] *= 2` the
others, its *replicas*, race with that store, but what they read goes nowhere. So a replica's race
is treated as an uninitialised read is in junk.py: it is an error if another value there matters.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.limits import BLOCK_THREADS
from playground.sim import races
from playground.sim.values import Ints, Value

if TYPE_CHECKING:
    from playground.sim.accesses import Access


def read(access: Access, index: Ints, size: int) -> Value:
    """The words of `size` bytes at `index`, in global memory."""
    storage, junk = access.window.storage, access.batch.simulation.junk
    words = storage.words(size)[index]
    if not (storage.shadow and junk) or (np.diff(access.places) > 0).all():
        races.read(access)
        return words
    blocks = access.batch.serials[access.lanes] // BLOCK_THREADS
    _, firsts = np.unique((blocks - blocks[0]) * storage.end + access.places, return_index=True)
    is_replica = np.ones(len(access.lanes), np.bool_)
    is_replica[firsts] = False
    races.read(access.only(~is_replica))
    if is_replica.any():
        races.replica_read(access.only(is_replica))
    if access.instruction not in junk.altered:
        return words
    others = junk.for_replicas(access.instruction).view(words.dtype)
    return np.where(is_replica, others[index % len(others)], words)
