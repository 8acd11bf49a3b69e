"""The places that the lanes of a request go to, which a lane map finds and its picture draws."""

from __future__ import annotations

from typing import NamedTuple


class Word(NamedTuple):
    """One 4-byte word of shared memory, as a bank serves it."""

    bank: int
    wavefront: int
    delayed: bool  # Whether it waits behind another word of its bank: a bank conflict.
    lanes: list[int]
    is_broadcast: bool


class Sector(NamedTuple):
    start: int  # In bytes.
    gaps: int  # How many stretches of untouched memory lie between the first sector and this one.
    lanes: list[int]
