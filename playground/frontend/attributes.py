"""`a.b`, for the language's values and for those that a kernel captures."""

from __future__ import annotations

import difflib
import enum
import inspect
import types
from collections.abc import Iterator
from functools import partial

import numpy as np
from mlir import ir

from playground.errors import CompileError
from playground.frontend import host, names, rereads
from playground.frontend.captures import origins, state
from playground.frontend.captures.watcher import MISSING
from playground.frontend.frames import KernelList
from playground.frontend.guards import PLAIN
from playground.frontend.tracer import Tracer
from playground.language import kinds, stand_ins
from playground.language.proxy import language_value
from playground.language.values import describe

# To read one of these from an object's class runs none of the user's code.
_SIMPLE_DESCRIPTORS = (
    *(types.FunctionType, staticmethod, classmethod),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MemberDescriptorType),
)
_LAYOUT = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides")


def get(tracer: Tracer, owner: object, name: str) -> object:
    value = find(tracer, owner, name)
    if value is MISSING:
        known = [each for each in dir(owner) if not each.startswith("_")]
        close = difflib.get_close_matches(name, known, n=1)
        fix = f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(known[:12])}..."
        subject = getattr(owner, "__name__", None) if isinstance(owner, types.ModuleType) else None
        raise CompileError(
            f"{subject or describe(owner)} has no attribute `{name}`", names.ADVICE.get(name, fix)
        )
    return value


def find(tracer: Tracer, owner: object, name: str) -> object:
    """The guarded value of an attribute, or MISSING."""
    if name == "__class__" and stand_ins.is_stand_in(owner):
        return stand_ins.type_of(owner)
    read = partial(getattr, owner, name, MISSING)
    if isinstance(owner, ir.OpView | ir.Operation | ir.Block):
        return MISSING if read() is MISSING else language_value(read())
    if isinstance(owner, host.RUN_TIME):
        return host.on_host(read)
    if kinds.is_struct(owner):
        if name in kinds.members(owner):  # The guard through which it was reached covers them.
            return read()
        member = of_class(tracer, type(owner), name)
        if isinstance(member, property) and member.fget:
            return tracer.call(member.fget, [owner], {})
        if isinstance(member, types.FunctionType):
            return read()
    if _has_fixed_attributes(owner):
        return host.on_host(read)
    if _is_stored(owner, name) and not host.holds_run_time(owner):
        value = tracer.guards.watch((id(owner), name), read)
    elif (value := rereads.try_to_ask(tracer, getattr, owner, name)) is MISSING:
        with tracer.watcher.following(owner, attributes=[name]):
            value = host.on_host(read)
        if isinstance(value, Iterator) and not tracer.watcher.has_reached(value):
            tracer.note_made(value)  # Such as `array.flat`, which is new at each read.
    return names.resolve_generic(tracer, value)


def of_class(tracer: Tracer, kind: type, name: str) -> object:
    """The guarded value of a class's attribute, or MISSING."""
    read = partial(getattr, kind, name, MISSING)
    if origins.is_library_class(kind):
        return read()
    return tracer.guards.watch((id(kind), name), read)


def _has_fixed_attributes(owner: object) -> bool:
    if isinstance(owner, types.ModuleType):
        return origins.package_of(owner.__name__) == "playground"
    if isinstance(owner, type):
        return origins.package_of(owner.__module__) in ("playground", "mlir")
    kind = type(owner)
    if kind in PLAIN or kind in (tuple, list, KernelList, slice):
        return True
    return state.is_stateless(owner) and not origins.is_bystander(kind.__module__)


def _is_stored(owner: object, name: str) -> bool:
    """Whether the attribute is only looked up, so that each launch can simply read it again."""
    if name in _LAYOUT and (type(owner) is np.ndarray or state.is_device_array(owner)):
        return True
    if isinstance(owner, enum.EnumType) and name in owner.__members__:
        return True
    if isinstance(inspect.getattr_static(type(owner), "__getattribute__"), types.FunctionType):
        return False
    found = inspect.getattr_static(owner, name, MISSING)
    if found is MISSING:
        return inspect.getattr_static(owner, "__getattr__", None) is None
    return isinstance(found, _SIMPLE_DESCRIPTORS) or not hasattr(type(found), "__get__")
