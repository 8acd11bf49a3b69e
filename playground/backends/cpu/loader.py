"""Links an object file into this process, with the JIT linker of the LLVM that MLIR uses.

ExecutionEngine makes the object file in the worker, where a crash is harmless, and it is cached as
it is. The Python bindings cannot load one, so this goes through LLVM's C API.
"""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

from mlir._mlir_libs import _mlirExecutionEngine
from mlir.execution_engine import ExecutionEngine

from playground.errors import CompileError

_POINTER = c_void_p
_PROTOTYPES: dict[str, tuple[type | None, ...]] = {
    "LLVMGetHostCPUName": (c_char_p,),
    "LLVMGetHostCPUFeatures": (c_char_p,),
    "LLVMGetDefaultTargetTriple": (c_char_p,),
    "LLVMGetErrorMessage": (c_char_p, _POINTER),
    "LLVMCreateMemoryBufferWithMemoryRangeCopy": (_POINTER, c_char_p, c_size_t, c_char_p),
    "LLVMOrcCreateLLJIT": (_POINTER, _POINTER, _POINTER),
    "LLVMOrcDisposeLLJIT": (_POINTER, _POINTER),
    "LLVMOrcLLJITGetMainJITDylib": (_POINTER, _POINTER),
    "LLVMOrcLLJITAddObjectFile": (_POINTER, _POINTER, _POINTER, _POINTER),
    "LLVMOrcLLJITLookup": (_POINTER, _POINTER, _POINTER, c_char_p),
    # Its string is a struct of a pointer and a length, which is passed as those two would be.
    "mlirExecutionEngineDumpToObjectFile": (None, _POINTER, c_char_p, c_size_t),
}
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _llvm() -> ctypes.CDLL:
    # A symbol is also looked for in the libraries that this one depends on, among them libLLVM.
    library = ctypes.CDLL(_mlirExecutionEngine.__file__)
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    family = "X86" if library.LLVMGetDefaultTargetTriple().startswith(b"x86") else "AArch64"
    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter"):
        getattr(library, f"LLVMInitialize{family}{part}")()
    return library


@functools.cache
def host_description() -> str:
    """The processor and its features. Code made for one may not run on another."""
    llvm = _llvm()
    features = sorted(llvm.LLVMGetHostCPUFeatures().split(b","))
    return b" ".join([llvm.LLVMGetHostCPUName(), *features]).decode()


def object_file_of(engine: ExecutionEngine) -> bytes:
    """MLIR writes it only to a path. A pipe's path needs no disk, and has no limit on its size.

    The bindings' own method holds the GIL, so no thread could empty the pipe meanwhile.
    """
    handle = _capsule_pointer(engine._CAPIPtr, b"mlir.execution_engine.ExecutionEngine._CAPIPtr")
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, ThreadPoolExecutor(1) as reader, open(writing, "wb"):
        contents, path = reader.submit(pipe.read), f"/dev/fd/{writing}".encode()
        _llvm().mlirExecutionEngineDumpToObjectFile(handle, path, len(path))
    return contents.result()


def _check(error: int | None) -> None:
    if error:
        raise CompileError(
            f"the cpu target cannot link this: {_llvm().LLVMGetErrorMessage(error).decode()}",
            'a raw op may need a library that is not here; run it on "sim" or "cuda"',
        )


class LoadedCode:
    """An object file in memory. Its pages are freed when this object is."""

    def __init__(self, object_file: bytes) -> None:
        llvm = _llvm()
        self._jit = c_void_p()
        _check(llvm.LLVMOrcCreateLLJIT(byref(self._jit), None))
        weakref.finalize(self, llvm.LLVMOrcDisposeLLJIT, self._jit).atexit = False
        buffer = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy(object_file, len(object_file), b"")
        library = llvm.LLVMOrcLLJITGetMainJITDylib(self._jit)
        _check(llvm.LLVMOrcLLJITAddObjectFile(self._jit, library, buffer))

    def address(self, symbol: str) -> int:
        found = c_uint64()
        _check(_llvm().LLVMOrcLLJITLookup(self._jit, byref(found), symbol.encode()))
        return found.value
