"""Compiles a Triton kernel to PTX with no GPU, and launches that PTX with `pg.from_ptx`.

The tests import `triton` and `tl` from here, so that they are skipped where it is not installed.
"""

import functools
import inspect
import math
import re
from dataclasses import dataclass

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import playground as pg

triton = pytest.importorskip("triton", reason="Triton is not installed; run make test-triton")
tl = triton.language
# constraints.txt pins 3.9, but a machine with a GPU may come with an older one.
IS_OLD = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)

_TYPES = {
    np.dtype(dtype): name
    for name, dtype in {
        **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "u1": bool,
        "bf16": bfloat16,
        "fp8e4nv": float8_e4m3fn,
        "fp8e5": float8_e5m2,
    }.items()
}
_SWIZZLES = None, 32, 64, 128


@dataclass
class Descriptor:
    """An argument that becomes a tensor descriptor made on the host."""

    array: np.ndarray
    block: tuple[int, ...]


@dataclass(frozen=True)
class Launcher:
    capability: int
    target: str

    def __call__(self, kernel, grid, *args, **keywords):
        """Keywords are the kernel's `tl.constexpr` arguments, and options such as `num_warps`.

        Returns the PTX that ran.
        """
        ptx, launch, values = self.prepare(kernel, grid, *args, **keywords)
        try:
            launch(*values)
        except pg.KernelError as error:
            if IS_OLD and re.search("a cp.async .* no fence.proxy.async", error.message):
                pytest.xfail("this Triton has a true race: no fence between cp.async and wgmma")
            raise
        return ptx

    def prepare(self, kernel, grid, *args, **keywords):
        """The PTX, its launch and that launch's arguments."""
        if self.target == "cuda":  # Triton's newest is more than most drivers can assemble.
            keywords["ptx_version"] = 87
        types, divisible = tuple(map(_type, args)), tuple(map(_is_divisible, args))
        ptx, metadata = _compile(kernel, self.capability, types, divisible, tuple(keywords.items()))
        if IS_OLD and self.capability == 100:
            # This Triton has a true race: no fence between a cp.async and the mma that reads it.
            ptx = re.sub(r"cp\.async\.wait_group.*;", r"\g<0> fence.proxy.async;", ptx)
        layouts, values = iter(metadata["tensordesc_meta"] or ()), []
        for each in args:
            values += _expand(each, next(layouts)) if isinstance(each, Descriptor) else [each]
        # Two more pointers follow: to where descriptors are built, and to a profiler's buffer.
        programs = math.prod(np.atleast_1d(grid))
        scratch = np.zeros(programs * metadata["global_scratch_size"], np.uint8)
        values += [scratch if scratch.size else None, None]
        loaded = pg.from_ptx(ptx, shared_bytes=metadata["shared"], target=self.target)
        return ptx, loaded[grid, 32 * metadata["num_warps"]], values


def _type(value):
    if isinstance(value, Descriptor):
        return f"tensordesc<{_TYPES[value.array.dtype]}{list(value.block)}>"
    if isinstance(value, np.ndarray):
        return f"*{_TYPES[value.dtype]}"
    if isinstance(value, np.generic):
        return _TYPES[value.dtype]
    return "fp32" if isinstance(value, float) else "i32"


def _is_divisible(value):
    """Triton's own launcher gives this hint, without which no loop is vectorised or pipelined."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data % 16 == 0
    return isinstance(value, int) and value % 16 == 0


def _expand(descriptor, layout):
    array = descriptor.array
    tensor_map = pg.tensor_map(array, layout["block_size"], _SWIZZLES[layout["swizzle"]])
    return [tensor_map, *array.shape, *(stride // array.itemsize for stride in array.strides)]


@functools.cache
def _compile(kernel, capability, types, divisible, keywords):
    """The stages of `triton.compile` up to the PTX. Its cache and its cubin would cost more."""
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.experimental.gluon._runtime import GluonASTSource

    names = list(inspect.signature(kernel.fn).parameters)
    constants = {name: value for name, value in keywords if name in names}
    signature = dict.fromkeys(names, "constexpr") | dict(zip(names, types, strict=False))
    hints = {(k,): [["tt.divisibility", 16]] for k, yes in enumerate(divisible) if yes}
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(
        kernel, signature, constants, hints
    )

    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    given = {name: value for name, value in keywords if name not in names}
    options = backend.parse_options({"enable_fp_fusion": True} | given)
    context, stages, metadata = ir.context(), {}, {"target": target, **vars(options)}
    ir.load_dialects(context)
    backend.load_dialects(context)
    backend.add_stages(stages, options, source.language)
    codegen = backend.get_codegen_implementation(options)
    code = source.make_ir(target, options, codegen, backend.get_module_map(), context)
    for name in ("ttgir", "llir", "ptx") if kernel.is_gluon() else ("ttir", "ttgir", "llir", "ptx"):
        code = stages[name](code, metadata)
    return code, metadata


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_close(got, expected, tolerance):
    """Both absolutely and relatively."""
    got, expected = (np.asarray(each).astype(np.float64) for each in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
