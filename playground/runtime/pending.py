"""`pg.synchronize`."""

from __future__ import annotations

from playground.backends import deferred


def synchronize() -> None:
    """Wait for every launch so far, show what they printed, and raise the first one's error.

    Only launches whose arrays are all on the device need this. A notebook calls it after each cell.
    """
    if error := deferred.take_error():
        raise error
