"""Pickles kernels, with their helpers and the globals they read, to send them to an executor.

cloudpickle sends a function's bytecode. A kernel is compiled from source, so that goes along too.
These bytes are never stored: both ends must have the same release.
"""

from __future__ import annotations

import ast
import contextlib
import io
import linecache
import marshal
import pickle
import sys
import types
from typing import Any

import cloudpickle

from playground.errors import Error, LaunchError
from playground.frontend import source
from playground.language import dialects
from playground.language.proxy import DialectProxy
from playground.runtime.device_array import DeviceArray, to_device
from playground.runtime.kernel import Kernel
from playground.version import __version__

_RELEASE = f"kernel-playground {__version__} on Python 3.{sys.version_info.minor}"
# Dialects are compared by identity, so they are sent by name and looked up on the other side.
_DIALECTS = {id(value): k for k, value in vars(dialects).items() if isinstance(value, DialectProxy)}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: object) -> object:
        if id(value) in _DIALECTS:
            return getattr, (dialects, _DIALECTS[id(value)])
        if isinstance(value, Kernel):
            return object.__new__, (type(value),), vars(value.blank_copy())
        if isinstance(value, DeviceArray):
            return to_device, (value.numpy(),)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the name of its file.
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if isinstance(value, types.FunctionType) and reduced is not NotImplemented:
            reduced[2][1]["__globals__"].update(_named_in_annotations(value))
        return reduced


def _named_in_annotations(function: types.FunctionType) -> dict[str, object]:
    """The globals that annotations name. The compiler needs them, but bytecode omits them."""
    names = set()
    with contextlib.suppress(Error):  # With no source, it is no part of a kernel.
        for node in ast.walk(source.source_of(function).node):
            if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
                names |= {each.id for each in ast.walk(annotation) if isinstance(each, ast.Name)}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


def pack(value: object) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise LaunchError(
            f"this cannot be sent to the executor: {error}",
            "make that object inside the function that uses it, or leave out executor=",
        ) from None
    return pickle.dumps((_RELEASE, pickler.sources, file.getvalue()))


def unpack(packed: bytes) -> Any:
    version, sources, body = pickle.loads(packed)
    if version != _RELEASE:
        raise LaunchError(
            f"the worker has {_RELEASE}, and the sender has {version}",
            "install the same on both",
        )
    for filename, lines in sources.items():
        if lines and linecache.getlines(filename) != lines:
            # With no time stamp, linecache never checks it against a file of that name here.
            linecache.cache[filename] = sum(map(len, lines)), None, lines, filename
    return pickle.loads(body)
