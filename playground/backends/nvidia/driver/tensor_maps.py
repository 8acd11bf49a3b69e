"""Has the driver encode tensor maps, the 128 bytes that tell the TMA unit about an array."""

from __future__ import annotations

import ctypes
import functools
import string

from playground.backends.abi import Array, TensorMap
from playground.backends.nvidia.driver.cuda_api import check, cu
from playground.dtypes import DType
from playground.sim.hardware.tensor_maps import element_of

_KINDS = {"u": "UINT", "s": "INT", "f": "FLOAT", "bf": "BFLOAT"}


@functools.lru_cache(maxsize=256)
def encode(address: int, dtype: DType, wanted: TensorMap) -> cu.CUtensorMap:
    kind = _KINDS[element_of(dtype.numpy).rstrip(string.digits)]
    swizzle = f"{wanted.swizzle_bytes}B" if wanted.swizzle_bytes else "NONE"
    return check(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}{8 * dtype.itemsize}"),
            len(wanted.sizes),
            address,
            list(map(cu.cuuint64_t, wanted.sizes)),
            # A map of one axis has no stride, but the driver refuses a null pointer to them.
            list(map(cu.cuuint64_t, wanted.strides_bytes or [0])),
            list(map(cu.cuuint32_t, wanted.box)),
            [cu.cuuint32_t(1)] * len(wanted.sizes),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )


def encode_bytes(array: Array, wanted: TensorMap) -> bytes:
    encoded = encode(array.address, array.type.dtype, wanted)
    return ctypes.string_at(encoded.getPtr(), 128)
