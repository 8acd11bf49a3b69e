"""The simulator runs on the host, so arguments that are on a GPU are copied for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from playground.backends import strides
from playground.bench.snapshots import as_array
from playground.language import kinds
from playground.runtime import arrays
from playground.runtime.ptx_arguments import MappedArray
from playground.sim.memory import ALLOCATION_ALIGNMENT


def on_host(
    args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    copies: dict[object, np.ndarray] = {}
    by_position = tuple(_on_host(each, copies) for each in args)
    return by_position, {name: _on_host(each, copies) for name, each in kwargs.items()}


def _on_host(value: object, copies: dict[object, np.ndarray]) -> object:
    """`value`, with each GPU array in it replaced by a copy with the same strides and alignment."""
    if isinstance(value, MappedArray):
        return replace(value, array=_on_host(value.array, copies))
    if kinds.is_struct(value):
        members = kinds.members(value).values()
        return kinds.make_struct(type(value), [_on_host(each, copies) for each in members])
    if isinstance(value, tuple | list):
        return type(value)(_on_host(each, copies) for each in value)
    array = as_array(value)
    if array is None or not array.on_gpu:
        return value
    if 0 in array.shape:
        return arrays.to_numpy(array)
    key = array.address, array.type, array.shape, array.strides
    if key not in copies:
        span = strides.span(array)
        padding = span.start % ALLOCATION_ALIGNMENT
        room = np.zeros(padding + len(span), np.uint8)
        copies[key] = strides.elements_in(room[padding:], array)
        copies[key][...] = arrays.to_numpy(array)
    return copies[key]
