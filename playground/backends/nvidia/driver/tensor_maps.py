"""Has the driver encode tensor maps, the 128 bytes that tell the TMA unit about an array.

cuda.h requires the map that `cuTensorMapEncodeTiled` fills to lie on 64 bytes. cuda-bindings (up to
13.5) hands it one inside a Python object, which lies on only 16. So ctypes makes this one call.
"""

from __future__ import annotations

import functools
import string
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint32, c_uint64, c_void_p

import numpy as np

from playground.backends.abi import Array, TensorMap, address_of
from playground.backends.nvidia.driver import cuda_api
from playground.backends.nvidia.driver.cuda_api import check, cu
from playground.dtypes import DType
from playground.sim.hardware.tensor_maps import MAP_BYTES, element_of

_KINDS = {"u": "UINT", "s": "INT", "f": "FLOAT", "bf": "BFLOAT"}
_ALIGNMENT = 128  # That of CUDA 13's `CUtensorMap`.
_CUDA_VERSION = 12000  # The first that has the function.
_EncodeTiled = CFUNCTYPE(
    c_int,
    *(c_void_p, c_int, c_uint32, c_void_p),  # The map, and the array's type, rank and address.
    *(POINTER(c_uint64), POINTER(c_uint64)),  # The array's sizes and strides.
    *(POINTER(c_uint32), POINTER(c_uint32)),  # The box's sizes and steps.
    *(c_int, c_int, c_int, c_int),  # The interleave, the swizzle, the L2 promotion and the fill.
)


@functools.lru_cache(maxsize=256)
def encode(address: int, dtype: DType, wanted: TensorMap) -> np.ndarray:
    """The bytes of the map for the array at this address."""
    function = _EncodeTiled(cuda_api.function_address("cuTensorMapEncodeTiled", _CUDA_VERSION))
    room = np.zeros(MAP_BYTES + _ALIGNMENT, np.uint8)
    encoded = room[-address_of(room) % _ALIGNMENT :][:MAP_BYTES]
    kind, rank = _KINDS[element_of(dtype.numpy).rstrip(string.digits)], len(wanted.sizes)
    swizzle = f"{wanted.swizzle_bytes}B" if wanted.swizzle_bytes else "NONE"
    result = function(
        address_of(encoded),
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}{8 * dtype.itemsize}"),
        rank,
        address,
        (c_uint64 * rank)(*wanted.sizes),
        # A map of one axis has no stride, but the driver refuses a null pointer to them.
        (c_uint64 * rank)(*wanted.strides_bytes),
        (c_uint32 * rank)(*wanted.box),
        (c_uint32 * rank)(*[1] * rank),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    check((cu.CUresult(result),))
    return encoded


def encode_bytes(array: Array, wanted: TensorMap) -> bytes:
    return encode(array.address, array.type.dtype, wanted).tobytes()
