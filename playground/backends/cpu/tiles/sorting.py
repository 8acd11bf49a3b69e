"""Sorting a tile's rows on the CPU: a bitonic network, written as a few loops.

Level L of the network merges runs of 2^L elements. It compares each element with the one whose
number differs in bit L - 1, then in bit L - 2, and so on down to bit 0. Runs take turns to rise and
to fall, so that each pair of them can be merged at the next level.

Comparing two vectors costs far less than comparing the lanes of one. So the work buffer gives the
lanes the bits that are compared least: those that number the rows, and else a row's highest bits.

    an element's number:    | group | lane | place |        lies at work[group, place, lane]
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.backends.cpu.tiles import nests
from playground.backends.cpu.tiles.elements import reshaped
from playground.ir import edit
from playground.ir.control_flow import only_if


def sort_rows(entry: ir.Block, source: ir.Value, target: ir.Value, lanes: int) -> None:
    """Fill the buffer `target` with the rows of `source`, each in rising order."""
    shape, key = edit.shape(source), edit.element_type(source)
    size, length = math.prod(shape), shape[-1]
    lanes = min(lanes, size)
    places = min(length, size // lanes)
    split = size // (lanes * places), lanes, places
    work = nests.new_buffer(entry, [split[0], places, lanes], key)
    with nests.nest(edit.shape(work)) as (group, place, lane):
        value = nests.load(source, reshaped([group, lane, place], split, shape))
        nests.store(nests.gathered(value), work, [group, place, lane])
    # It has a spare vector at each end, so that any vector can be read shifted either way.
    spare = nests.new_buffer(entry, [(places + 2) * lanes], key) if places < length else None
    with nests.loop(split[0]) as groups, nests.loop(_log2(length)) as levels:
        level = arith.addi(levels.counter, edit.integer(1))
        merge = _Merge(work, nests.index(groups.counter), level, length, places, lanes)
        if spare is not None:
            merge.across_lanes(spare)
        merge.across_vectors()
    with nests.nest(shape) as at:
        group, lane, place = reshaped(at, shape, split)
        nests.store(nests.gathered(nests.load(work, [group, place, lane])), target, at)


def _log2(size: int) -> int:
    return size.bit_length() - 1


def _power_of_two(exponent: ir.Value) -> ir.Value:
    return edit.as_value(arith.shli(edit.integer(1), exponent))


@contextmanager
def _count_down(top: ir.Value, step: int, most: int) -> Iterator[ir.Value]:
    """A loop that gives `top - step`, `top - 2 * step` and so on, to 0. `top` is at most `most`."""
    with nests.loop(top, step, most=most) as loop:
        yield arith.subi(arith.subi(top, edit.integer(step)), loop.counter)


@dataclass(frozen=True)
class _Merge:
    """One level of the network, for one group."""

    work: ir.Value
    group: ir.Value
    level: ir.Value
    length: int
    places: int
    lanes: int

    def _has_bit(self, number: ir.Value, bit: ir.Value) -> ir.Value:
        """Whether two i64 share a bit, tested in the keys' width so that the mask fits them."""
        key = edit.element_type(self.work)
        if key != number.type:
            number, bit = arith.trunci(key, number), arith.trunci(key, bit)
        return edit.compare("ne", arith.andi(number, bit), 0)

    def _falls(self, place: ir.Value, lane: ir.Value) -> ir.Value:
        """Whether an element is in a falling run. At the last level there are none."""
        number = arith.addi(arith.muli(edit.as_i64(lane), edit.integer(self.places)), place)
        bit = arith.andi(_power_of_two(self.level), edit.integer(self.length - 1))
        return self._has_bit(number, bit)

    def across_lanes(self, spare: ir.Value) -> None:
        """The steps whose bit numbers a lane. A lane finds its partner in a shifted copy."""
        steps = arith.subi(self.level, edit.integer(_log2(self.places)))

        def in_spare(place: ir.Value, lane: ir.Value) -> ir.Value:
            row = arith.addi(edit.as_i64(place), edit.integer(1))
            start = arith.muli(row, edit.integer(self.lanes))
            return edit.as_value(arith.addi(start, edit.as_i64(lane)))

        with _count_down(steps, 1, _log2(self.length // self.places)) as bit:
            distance = _power_of_two(bit)
            with nests.nest([self.places, self.lanes]) as at:
                value = nests.load(self.work, [self.group, *at])
                nests.store(value, spare, [nests.index(in_spare(*at))])
            with nests.nest([self.places, self.lanes]) as (place, lane):
                here = in_spare(place, lane)
                around = here, arith.subi(here, distance), arith.addi(here, distance)
                own, before, after = (
                    nests.gathered(nests.load(spare, [nests.index(each)])) for each in around
                )
                is_upper = self._has_bit(edit.as_i64(lane), distance)
                other = arith.select(is_upper, before, after)
                # The level's bit is above all those of a place, so any place gives the same.
                wants_larger = arith.xori(is_upper, self._falls(edit.integer(0), lane))
                swaps = arith.xori(wants_larger, edit.compare("sgt", own, other))
                nests.store(arith.select(swaps, other, own), self.work, [self.group, place, lane])

    def across_vectors(self) -> None:
        """The steps whose bit numbers a place. Doing two at once halves the loads and stores."""
        most = _log2(self.places)
        steps = arith.minsi(self.level, edit.integer(most))
        even = arith.andi(steps, edit.integer(-2))
        if most >= 1:
            with only_if(edit.compare("ne", steps, even)):
                self._steps(even, 1)
        if most >= 2:
            with _count_down(even, 2, most) as lowest:
                self._steps(lowest, 2)

    def _steps(self, lowest: ir.Value, count: int) -> None:
        """The steps for the `count` bits from `lowest` up, on vectors that stay in registers."""
        distance = _power_of_two(lowest)
        below = arith.subi(distance, edit.integer(1))
        with nests.nest([self.places >> count, self.lanes]) as (number, lane):
            # Open a gap of `count` zeros in the number, at bit `lowest`.
            low = arith.andi(edit.as_i64(number), below)
            high = arith.shli(arith.subi(edit.as_i64(number), low), edit.integer(count))
            first = arith.addi(high, low)
            offsets = (arith.muli(distance, edit.integer(k)) for k in range(1 << count))
            at = [[self.group, nests.index(arith.addi(first, each)), lane] for each in offsets]
            # Inverting the keys reverses their order, so a falling run needs no other code.
            invert = arith.extsi(edit.element_type(self.work), self._falls(first, lane))
            keys = [arith.xori(nests.load(self.work, each), invert) for each in at]
            for step in (1 << bit for bit in reversed(range(count))):
                for k in (k for k in range(len(keys)) if not k & step):
                    pair = keys[k], keys[k + step]
                    keys[k], keys[k + step] = arith.minsi(*pair), arith.maxsi(*pair)
            for key, each in zip(keys, at, strict=True):
                nests.store(arith.xori(key, invert), self.work, each)
