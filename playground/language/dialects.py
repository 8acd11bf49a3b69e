"""Ready-made proxies for the upstream dialects: `pg.dialects.math.ctpop(x[i])`."""

from importlib import import_module

from playground.language.proxy import DialectProxy

__all__ = ["arith", "gpu", "llvm", "math", "memref", "nvgpu", "nvvm", "scf", "vector"]

arith = DialectProxy(import_module("mlir.dialects.arith"))
gpu = DialectProxy(import_module("mlir.dialects.gpu"))
llvm = DialectProxy(import_module("mlir.dialects.llvm"))
math = DialectProxy(import_module("mlir.dialects.math"))
memref = DialectProxy(import_module("mlir.dialects.memref"))
nvgpu = DialectProxy(import_module("mlir.dialects.nvgpu"))
nvvm = DialectProxy(import_module("mlir.dialects.nvvm"))
scf = DialectProxy(import_module("mlir.dialects.scf"))
vector = DialectProxy(import_module("mlir.dialects.vector"))
