"""Lets a walk write to a large array, and copies only the pages that it touches."""

from __future__ import annotations

import mmap

import numpy as np

from playground.sim.estimate.addresses import Touch
from playground.sim.estimate.requests import distinct
from playground.sim.memory import Storage

_PAGE_BYTES = 4096
_SMALL_BYTES = 2**22  # The simulator copies a smaller array whole, when it first writes to it.


class PageCopies:
    def __init__(self) -> None:
        self._originals: dict[Storage, tuple[np.ndarray, set[int]]] = {}  # With the copied pages.

    def prepare(self, touch: Touch, is_write: bool) -> None:
        """Call this before each access that is really made."""
        storage = touch.storage
        if is_write and storage.copy_on_write and len(storage.data) > _SMALL_BYTES:
            self._originals[storage] = storage.data, set()
            # NumPy would ask for huge pages, and so a few scattered writes would fill it all.
            storage.data = np.frombuffer(mmap.mmap(-1, len(storage.data)), np.uint8)
            storage.copy_on_write = False
        if storage in self._originals:
            original, copied = self._originals[storage]
            for page in set(distinct(touch.offsets // _PAGE_BYTES).tolist()) - copied:
                # An access is aligned, so it lies within one page.
                part = slice(max(page * _PAGE_BYTES, storage.start), (page + 1) * _PAGE_BYTES)
                storage.data[part] = original[part]
                copied.add(page)
