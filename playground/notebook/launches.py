"""Remembers the notebook's launches, so that the explorer can repeat one with an edited kernel.

Small arrays are copied before the kernel changes them. Larger ones, and those on a GPU, would slow
the launch down, so they are only referred to weakly, and are copied when a launch is repeated.
"""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playground.backends import strides
from playground.backends.abi import Array, Dim3
from playground.errors import LaunchError
from playground.language import kinds
from playground.runtime import arrays, observers
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Launch
from playground.runtime.observers import Observer, Prepared

_COPIED_AT_LAUNCH_BYTES = 2**20
_MOST_BYTES = 2**30
# A watched launch takes no fast path, so a long loop is watched only at its start.
_WATCHED_IN_A_CELL = 20
_LAUNCHES_KEPT = 32
_ALIGNMENT_BYTES = 256  # A copy starts as far past a multiple of this as its original does.


@dataclass(frozen=True)
class _Slot:
    """Stands for an array among the arguments. An array that is passed twice has one index."""

    index: int


@dataclass(frozen=True)
class _Image:
    """A copy of the memory that some overlapping arrays lie in, and those arrays by index."""

    span: range
    memory: np.ndarray
    arrays: dict[int, Array]

    def views(self, memory: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        for index, array in self.arrays.items():
            start = strides.span(array).start - self.span.start
            yield index, strides.elements_in(memory[start:], array)

    def fresh_arrays(self) -> Iterator[tuple[int, np.ndarray]]:
        room = np.empty(len(self.span) + _ALIGNMENT_BYTES, np.uint8)
        padding = (self.span.start - room.ctypes.data) % _ALIGNMENT_BYTES
        room[padding : padding + len(self.span)] = self.memory
        return self.views(room[padding:])


def _images_of(originals: Sequence[Array]) -> list[_Image]:
    groups: list[tuple[range, list[int]]] = []
    for index, array in sorted(enumerate(originals), key=lambda each: strides.span(each[1]).start):
        span, members = strides.span(array), [index]
        if groups and span.start < groups[-1][0].stop:
            before, others = groups.pop()
            span, members = range(before.start, max(before.stop, span.stop)), [*others, index]
        groups.append((span, members))
    images = []
    for span, members in groups:
        described = {index: originals[index]._replace(owner=None) for index in members}
        image = _Image(span, np.zeros(len(span), np.uint8), described)
        for index, view in image.views(image.memory):
            view[...] = arrays.to_numpy(originals[index])
        images.append(image)
    return images


def _total_bytes(originals: Sequence[Array]) -> int:
    return sum(len(strides.span(array)) for array in originals)


def _mapped(value: Any, change: Callable[[Any], object]) -> object:
    """An argument with `change` applied to it, or to each member if it has members."""
    if isinstance(value, _Slot):
        return change(value)
    if kinds.is_struct(value):
        members = kinds.members(value).values()
        return kinds.make_struct(type(value), [_mapped(each, change) for each in members])
    if isinstance(value, tuple | list):
        return type(value)(_mapped(each, change) for each in value)
    return change(value)


@dataclass(frozen=True)
class SavedLaunch:
    """A launch whose arrays are either in `images` or, if those are None, behind `references`."""

    grid: Dim3
    block: Dim3
    arguments: dict[str, object]  # By parameter, with a `_Slot` for each array.
    images: list[_Image] | None
    references: Sequence[weakref.ref[Any]] = ()

    @classmethod
    def of(cls, launch: Launch, bound: inspect.BoundArguments) -> SavedLaunch:
        slots: dict[int, _Slot] = {}
        given: list[object] = []
        originals: list[Array] = []

        def set_aside(value: object) -> object:
            if id(value) not in slots:
                if isinstance(value, np.generic) or (array := arrays.from_object(value)) is None:
                    return value
                slots[id(value)] = _Slot(len(slots))
                given.append(value)
                originals.append(array)
            return slots[id(value)]

        arguments = {name: _mapped(value, set_aside) for name, value in bound.arguments.items()}
        on_gpu = any(array.on_gpu for array in originals)
        if on_gpu or _total_bytes(originals) > _COPIED_AT_LAUNCH_BYTES:
            return cls(launch.grid, launch.block, arguments, None, [weakref.ref(x) for x in given])
        return cls(launch.grid, launch.block, arguments, _images_of(originals))

    def with_images(self) -> SavedLaunch:
        """The launch with its own copy of every array, which can be sent to another process."""
        if self.images is not None:
            return self
        originals = []
        for reference in self.references:
            if (array := arrays.from_object(reference())) is None:
                raise LaunchError(
                    "an array of the last launch no longer exists, and was not copied because the "
                    "arrays were large or on the GPU",
                    "keep each array in a variable, and launch the kernel again",
                )
            originals.append(array)
        if (nbytes := _total_bytes(originals)) > _MOST_BYTES:
            raise LaunchError(
                f"the last launch has {nbytes:,} bytes of arrays, and Run copies at most 1 GiB",
                "launch the kernel with smaller arrays",
            )
        return replace(self, images=_images_of(originals), references=())

    def fresh_arguments(self) -> dict[str, object]:
        """New host arrays, with the strides, the alignment and the overlaps of the originals."""
        assert self.images is not None
        copies = dict(each for image in self.images for each in image.fresh_arrays())

        def put_back(value: object) -> object:
            return copies[value.index] if isinstance(value, _Slot) else value

        return {name: _mapped(value, put_back) for name, value in self.arguments.items()}


# By the text of the trace, which a kernel shares with its edits, and which tells its types apart.
_saved: dict[str, SavedLaunch] = {}


class _Recorder(Observer):
    launches = 0  # In the cell that is running.

    def prepared(self, launch: Prepared) -> None:
        self.launches += 1
        if self.launches >= _WATCHED_IN_A_CELL:
            stop_watching()
        call, key = launch.call, launch.trace.text
        bound = call.launch.kernel.definition.signature.bind(*call.args, **call.kwargs)
        bound.apply_defaults()
        _saved.pop(key, None)
        with contextlib.suppress(TypeError):  # Not every library's array has weak references.
            _saved[key] = SavedLaunch.of(call.launch, bound)
        if len(_saved) > _LAUNCHES_KEPT:
            del _saved[next(iter(_saved))]


_recorder = _Recorder()


def watch() -> None:
    """Remember the launches from now on, up to the limit for one cell."""
    _recorder.launches = 0
    if _recorder not in observers.of_process:
        observers.of_process.append(_recorder)


def stop_watching() -> None:
    with contextlib.suppress(ValueError):
        observers.of_process.remove(_recorder)


def last_launch(compiled: Compiled) -> SavedLaunch:
    """The last launch that was seen of this kernel with these types, on any target."""
    if saved := _saved.get(compiled.stage("trace").text):
        return saved
    kernel = compiled.kernel
    raise LaunchError(
        f"Run repeats a launch, and has seen none of {compiled.name} with these argument types",
        f"run a cell with {kernel.launch_example}({', '.join(kernel.definition.names)}), after "
        "%load_ext playground; then press Run again",
    )
