"""NVIDIA's assembler as a library, from its wheel.

It is called through ctypes because `cuda.bindings.nvjitlink` loads only the library of its own
major version, and takes the system's toolkit when the wheel is of another.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

_INPUT_PTX = 2  # nvJitLinkInputType


class Rejected(Exception):
    """The assembler refused the options or the PTX. The argument is its complaint."""


@functools.cache
def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


def link(path: Path, ptx: bytes, options: Sequence[str]) -> tuple[bytes, str]:
    """The cubin, and the assembler's log."""
    library, handle = _open(path), c_void_p()

    def fetch(what: str) -> bytes:
        size = c_size_t()
        getattr(library, f"nvJitLinkGet{what}Size")(handle, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(library, f"nvJitLinkGet{what}")(handle, buffer)
        return buffer.raw[: size.value]

    def log(what: str) -> str:
        return fetch(what).partition(b"\0")[0].decode(errors="replace") if handle else ""

    words = (c_char_p * len(options))(*(option.encode() for option in options))
    try:
        failure = (
            library.nvJitLinkCreate(byref(handle), len(options), words)
            or library.nvJitLinkAddData(handle, _INPUT_PTX, ptx, c_size_t(len(ptx)), b"kernel")
            or library.nvJitLinkComplete(handle)
        )
        if failure:
            raise Rejected(log("ErrorLog") or f"nvJitLink error {failure} with {options[0]}")
        return fetch("LinkedCubin"), log("InfoLog")
    finally:
        if handle:
            library.nvJitLinkDestroy(byref(handle))
