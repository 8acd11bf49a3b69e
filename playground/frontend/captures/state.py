"""Reads the state that an object keeps outside its attributes, as an array or a deque does."""

from __future__ import annotations

import contextlib
import contextvars
import copyreg
import ctypes
import functools
import io
import random
import threading
import types
import weakref
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Protocol, TypeGuard

import numpy as np

from playground.frontend.captures import origins
from playground.frontend.captures.origins import HEAP_TYPE
from playground.frontend.guards import fingerprint

_IMMUTABLE_TYPE = 1 << 8  # The bit of `type.__flags__` that only a type written in C has.
# Types written in C whose state is their members and attributes, which are watched by other means.
_TRANSPARENT = {object, tuple, list, dict, set, frozenset, int, float, str, bytes, type}
_TRANSPARENT |= {types.SimpleNamespace, types.ModuleType}
_STATELESS = (
    *(np.generic, np.dtype, np.ufunc, io.IOBase, types.CodeType, types.EllipsisType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.UnionType, types.GenericAlias),
    *(type(threading.Lock()), type(threading.RLock())),
)


class _TorchTensor(Protocol):
    shape: Sequence[int]
    dtype: object
    is_cpu: bool
    _version: int

    def data_ptr(self) -> int: ...
    def nbytes(self) -> int: ...
    def stride(self) -> tuple[int, ...]: ...
    def is_inference(self) -> bool: ...
    def untyped_storage(self) -> _TorchTensor: ...


def is_stateless(value: object) -> bool:
    """Whether nothing that could reach a result can change in this object."""
    kind = type(value)
    package = origins.package_of(kind.__module__)
    return (
        (package in ("playground", "mlir", "typing", "_abc") and not is_device_array(value))
        or issubclass(kind, _STATELESS)
        or origins.is_bystander(package)
        or kind.__name__ == "_lru_list_elem"  # The cache that holds it is watched.
    )


def has_hidden_state(kind: type) -> bool:
    """Whether part of this type is written in C, and so can hold more than attributes."""
    return any(
        base.__flags__ & (HEAP_TYPE | _IMMUTABLE_TYPE) != HEAP_TYPE
        or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in kind.__mro__
        if base not in _TRANSPARENT and base.__module__ != "typing"
    )


def is_random_generator(value: object) -> bool:
    return type(value) in (random.Random, np.random.RandomState, np.random.Generator)


def random_state(generator: object) -> Hashable:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        spawned = getattr(bits.seed_seq, "n_children_spawned", 0)
        return fingerprint((bits.state, spawned), contents=True)
    return fingerprint(generator.__getstate__(), contents=True)


def is_device_array(value: object) -> bool:
    """Whether its elements may be on a GPU, with nothing on the host to show that they changed."""
    return hasattr(type(value), "__cuda_array_interface__") and not _is_torch_tensor(value)


def _is_torch_tensor(value: object) -> TypeGuard[_TorchTensor]:
    return hasattr(type(value), "data_ptr") and hasattr(type(value), "is_cpu")


def hidden_state(value: object) -> object:
    """The object's state, as data that `fingerprint` can describe. It raises if it has none."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Iterator):
        raise TypeError("to read an iterator would use it up")
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, weakref.ref):
        return value()
    if isinstance(value, contextvars.ContextVar):
        return value.get()
    if isinstance(value, threading.local):
        return value.__dict__
    if _is_torch_tensor(value):
        return _torch_state(value)
    with contextlib.suppress(TypeError), memoryview(value) as buffer:  # type: ignore[arg-type]
        return buffer.format, buffer.shape, buffer.tobytes()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Collection):
        return list(value)
    reduce = copyreg.dispatch_table.get(type(value))
    recipe = reduce(value) if reduce else value.__reduce_ex__(2)  # What `pickle` would save.
    return recipe if isinstance(recipe, str) else recipe[1:3]


def _torch_state(tensor: _TorchTensor) -> object:
    """Its elements. For one on a GPU, torch's count of the writes to it has to serve."""
    place = tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), str(tensor.dtype)
    if not tensor.is_cpu:
        return place, None if tensor.is_inference() else tensor._version
    storage = tensor.untyped_storage()
    return place, ctypes.string_at(storage.data_ptr(), storage.nbytes())
