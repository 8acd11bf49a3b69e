"""Other people's kernels, as launches of their PTX, with the speeds that their authors published.

Their source is read from clones of three repositories, and compiled with NVRTC:

    SGEMM_CUDA, by Simon Boehm          github.com/siboehm/SGEMM_CUDA, at 60cba6f
    fast.cu, by Pranjal Shankhdhar      github.com/pranjalssh/fast.cu, at 38eb642
    CUDA-GEMM-Optimization, by Lei Mao  github.com/leimao/CUDA-GEMM-Optimization, at 747e49b
"""

import functools
import os
import re
from importlib import metadata
from pathlib import Path

import numpy as np

import playground as pg

# For each SGEMM at 4096^3 on an RTX A6000: GFLOP/s, its name, its tile of C, and its block.
SGEMMS = {
    1: (309, "sgemm_naive", (32, 32), (32, 32)),
    2: (1987, "sgemm_global_mem_coalesce<32>", (32, 32), 1024),
    3: (2980, "sgemm_shared_mem_block<32>", (32, 32), 1024),
    4: (8475, "sgemm1DBlocktiling<64, 64, 8, 8>", (64, 64), 512),
    5: (15972, "sgemm2DBlocktiling<128, 128, 8, 8, 8>", (128, 128), 256),
    6: (18237, "sgemmVectorize<128, 128, 8, 8, 8>", (128, 128), 256),
    7: (16213, "sgemmResolveBankConflicts<128, 128, 8, 8, 8>", (128, 128), 256),
    8: (16459, "sgemmResolveBankExtraCol<128, 128, 8, 8, 8>", (128, 128), 256),
    9: (19721, "sgemmAutotuned<128, 128, 16, 8, 8>", (128, 128), 256),
    10: (21779, "sgemmWarptiling<128, 128, 16, 64, 64, 4, 8, 4, 128>", (128, 128), 128),
    11: (17278, "sgemmDoubleBuffering<128, 256, 16, 128, 32, 1, 8, 8, 256>", (128, 256), 256),
}
# For each of Lei Mao's f32 matmuls at 4096^3 on an RTX 3090: GFLOP/s, tile sizes and block.
GEMMS = {
    "v00": (278, (), (32, 32)),
    "v01": (1722, (), (32, 32)),
    "v02": (2662, (32, 32, 32), (32, 32)),
    "v02_vectorized": (1905, (32, 32, 32), (32, 32)),
    "v03": (8913, (64, 64, 8, 8), 512),
    "v03_vectorized": (4048, (64, 64, 8, 8), 512),
    "v04": (13025, (128, 128, 16, 8, 8), 256),
    "v04_vectorized": (15027, (128, 128, 16, 8, 8), 256),
    "v05": (11145, (128, 128, 16, 8, 8), 256),
    "v05_vectorized": (19669, (128, 128, 16, 8, 8), 256),
    "v06": (11070, (128, 128, 16, 32, 64, 8, 8, 4, 8), 256),
    "v06_vectorized": (20165, (128, 128, 16, 32, 64, 8, 8, 4, 8), 256),
}
BEST_HOPPER_TFLOPS = {4096: 763, 8192: 808}  # Of fast.cu's kernel 12, on an H100.
SUM_GB_PER_SECOND = 3240  # Of fast.cu's sum of 2^30 ints, on an H100.

_PRELUDE = """
#include <cuda_bf16.h>
#include <cuda/std/cstdint>
using cuda::std::int32_t, cuda::std::uint8_t, cuda::std::uint16_t;
using cuda::std::uint32_t, cuda::std::uint64_t;
typedef unsigned int uint;
typedef __nv_bfloat16 bf16;
typedef struct alignas(64) CUtensorMap_st { uint64_t opaque[16]; } CUtensorMap;
#define CEIL_DIV(M, N) (((M) + (N)-1) / (N))
#define WARPSIZE 32
#undef assert
#define assert(condition)
"""
# NVRTC takes only device code.
_HOST_CODE = re.compile(
    r"^#(?:include|pragma once)[^\n]*|^(?:CUtensorMap|int|using M\d|const int WARPSIZE)[^\n(]*;"
    r"|^(?:template[^\n]*\n)?(?:__host__|void|int) (?![^\n]*__device__)[^\n]*\{\n.*?^\}",
    re.MULTILINE | re.DOTALL,
)


def _headers():
    if "CUDA_HOME" in os.environ:
        return Path(os.environ["CUDA_HOME"], "include")
    return Path(metadata.distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))


@functools.cache
def compile_kernel(source, name, chip):
    """The PTX of one kernel of some CUDA C++, and its name there."""
    from cuda.bindings import nvrtc

    source = _PRELUDE + _HOST_CODE.sub("", source)
    options = [f"-arch=compute_{chip}", "-std=c++17", f"-I{_headers()}", f"-I{_headers()}/cccl"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, name.encode())
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    if failed:
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.rstrip(b"\0").decode())
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    # These kernels use nothing new, so CUDA 12's assembler can read what NVRTC 13 writes.
    text = re.sub(r"\.version 9\.\d+", ".version 8.7", ptx.rstrip(b"\0").decode())
    return text, nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode()


def _kernel(folder, pattern, name, chip, **options):
    source = next(Path(folder).rglob(pattern)).read_text("utf-8")
    return pg.from_ptx(*compile_kernel(source, name, chip), **options)


def sgemm(folder, number, chip, new_array):
    """A launch and its arguments. `new_array` takes a shape and a dtype."""
    _, name, (rows, columns), block = SGEMMS[number]
    kernel, n = _kernel(folder, f"{number}_*.cuh", name, chip), 4096
    a, b, c = (new_array((n, n), pg.f32) for _ in "abc")
    return kernel[(n // columns, n // rows), block], (n, n, n, 0.5, a, b, 3.0, c)


def gemm(folder, version, new_array):
    _, sizes, block = GEMMS[version]
    helpers = next(Path(folder).rglob("cuda_gemm_utils.cuh"))
    texts = (path.read_text("utf-8") for path in helpers.parents[1].glob("src/0*.cu"))
    source = next(text for text in texts if f" gemm_{version}(" in text)
    source = helpers.read_text("utf-8") + "\n" + re.split(r"template.*\nvoid launch", source)[0]
    name = f"gemm_{version}<{', '.join(['float', *map(str, sizes)])}>"
    kernel, n, side = pg.from_ptx(*compile_kernel(source, name, "86")), 4096, [*sizes, 32][0]
    a, b, c = (new_array((n, n), pg.f32) for _ in "abc")
    return kernel[(n // side, n // side), block], (n, n, n, 1.0, a, n, b, n, 0.0, c, n)


def hopper_matmul(folder, n, new_array, to_array):
    """fast.cu's best matmul. `to_array` puts a NumPy array where `new_array` would."""
    name = "M12::matmulKernel12<128, 256, 64, 384, 3, 128, 2, 1>"
    shared_bytes = 2 * (3 * 64 * (128 + 256) + 256 * 144) + 640
    kernel = _kernel(folder, "matmul_12.cuh", name, "90a", shared_bytes=shared_bytes)
    a, b, c = (new_array((n, n), pg.bf16).reshape(n, -1, 64).swapaxes(0, 1) for _ in "abc")
    maps = (
        pg.tensor_map(c, (1, 256, 72)),
        pg.tensor_map(a, (1, 128, 64), 128),
        pg.tensor_map(b, (1, 256, 64), 128),
    )
    return kernel[128, 384], (n, n, n, *maps, to_array(_schedule(n // 256)))


def _schedule(side):
    """For each of 64 clusters, its tiles of C and then -1. Together they work in squares of 8 x 8.

    The author's Hilbert curve fills the same squares, in another order.
    """
    rows, columns = np.indices((side, side))
    squares = (rows << 16 | columns).reshape(side // 8, 8, side // 8, 8)
    tiles = squares.transpose(1, 3, 0, 2).reshape(64, -1)
    return np.pad(tiles, ((0, 64), (0, 128 - tiles.shape[1])), constant_values=-1).astype(np.int32)


def hopper_sum(folder, new_array):
    kernel, n = _kernel(folder, "sum.cu", "sumKernel2<1024, 16>", "90"), 2**30
    return kernel[n // 2**16, 1024], (new_array((n,), pg.i32), new_array((1,), pg.i32), n // 4)
