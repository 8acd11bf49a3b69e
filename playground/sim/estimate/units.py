"""Which units of an SM an instruction keeps busy, and for how many cycles.

The rates are those of the CUDA Programming Guide's table of arithmetic throughput. An SM has four
schedulers with their own pipes. Each kind of pipe is counted here as one, four times as wide.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from playground.limits import WARP_SIZE
from playground.sim.costs import WAVEFRONT_BYTES
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.sass import Op

ISSUE, FMA, INTEGER, SPECIAL, F64 = "issue", "FMA", "integer", "special functions", "f64"
TENSOR, L1, BARRIERS, L2, DRAM = "tensor cores", "L1", "barriers", "L2", "DRAM"
ARITHMETIC = ISSUE, FMA, INTEGER, SPECIAL, F64
SCHEDULERS = 4

_FMA_PIPE = {"FFMA", "FMUL", "FADD", "IMAD", "IDP"}
_HALF_PIPE = {"HFMA2", "HMUL2", "HADD2"}
_SPECIAL_PIPE = {"MUFU", "F2F", "F2I", "I2F", "I2I", "FRND", "POPC", "FLO", "BREV"}
_F64_PIPE = {"DFMA", "DMUL", "DADD", "DSETP"}
_INTEGER_PIPE = re.compile(
    r"IADD|VIADD|LOP|PLOP|SHF$|LEA|PRMT|MOV$|F?SEL|[IFH]SET|V?[IFH]MNMX|IABS|F2FP|I2FP|SGXT|BMSK"
)
_INTEGER_LANES, _SPECIAL_LANES = 64, 16
BARRIER_CYCLES = 2  # For each warp that arrives.

LOCAL_ACCESSES = {"LDL", "STL"}
CACHED_ACCESSES = {"LDG", "STG", "LD", "ST", "ATOMG", "ATOM", "RED", "REDG", *LOCAL_ACCESSES}
TMA_LOADS = {"UTMALDG", "UBLKCP"}
# Those whose cost depends on their addresses.
ACCESSES = CACHED_ACCESSES - LOCAL_ACCESSES | TMA_LOADS
ACCESSES |= {"LDS", "STS", "ATOMS", "LDSM", "STSM", "LDGSTS", "UTMASTG", "UTMAREDG", "UBLKRED"}
_ELEMENTS = {"H": "f16", "I": "i8", "Q": "f8", "O": "f4e2m1", "D": "f64", "B": "b1"}


def is_wgmma(op: Op) -> bool:
    return op.opcode.endswith("GMMA")


def is_tcgen05_mma(op: Op) -> bool:
    return op.opcode.startswith("UTC") and op.opcode.endswith("MMA")


def _shape(op: Op) -> tuple[int, int, int] | None:
    """M, N and K of a product of matrices, which SASS writes as 16816 or as 64x256x16."""
    if op.opcode.endswith("MMA"):
        for each in op.modifiers:
            if found := re.fullmatch(r"(\d+)x(\d+)x(\d+)", each) or re.fullmatch(
                r"(16|8)(8)(\d+)", each
            ):
                return int(found[1]), int(found[2]), int(found[3])
    return None


def tensor_flops(op: Op) -> float:
    """One warp's share."""
    m, n, k = _shape(op) or (0, 0, 0)
    return 2 * m * n * k / (4 if is_wgmma(op) else 1)


def tensor_element(op: Op) -> str:
    if "TF32" in op.modifiers:
        return "tf32"
    if "SF" in op.modifiers:
        return f"scaled {_ELEMENTS[op.opcode[0]]}"
    return "i4" if {"S4", "U4"} & {*op.modifiers} else _ELEMENTS.get(op.opcode[0], "f16")


def wgmma_wavefronts(op: Op) -> float:
    """One warp's share of reading B from shared memory, and A too unless it is in registers."""
    m, n, _ = _shape(op) or (0, 0, 0)
    a_is_shared = op.operands.split(",")[1].strip().startswith("gdesc")
    return (m * a_is_shared + n) * 32 / WAVEFRONT_BYTES / 4


def _tensor_memory_registers(op: Op) -> int:
    repeats = next((int(each[1:]) for each in op.modifiers if re.fullmatch(r"x\d+", each)), 1)
    return repeats * (
        4 if "16dp256bit" in op.modifiers else 2 if "16dp128bit" in op.modifiers else 1
    )


def pipe_cycles(op: Op, gpu: Gpu) -> dict[str, float]:
    """All but issuing it, and what depends on its addresses."""
    opcode = op.opcode
    if flops := tensor_flops(op):
        element = tensor_element(op)
        rate = gpu.tensor_rate(element, adds_to_f32="F32" in op.modifiers)
        if is_wgmma(op):
            return {TENSOR: flops / rate, L1: wgmma_wavefronts(op)}
        return {TENSOR: flops / rate / (1 if element == "f64" else gpu.mma_share)}
    if opcode in _F64_PIPE or (opcode in _SPECIAL_PIPE and "F64" in op.modifiers):
        lanes = gpu.f64_lanes if opcode in _F64_PIPE else min(gpu.f64_lanes, _SPECIAL_LANES)
        return {F64: WARP_SIZE / lanes}
    if opcode in _FMA_PIPE:
        return {FMA: WARP_SIZE / gpu.f32_lanes * (2 if "WIDE" in op.modifiers else 1)}
    if opcode in _HALF_PIPE:
        return {FMA: WARP_SIZE / (128 if gpu.is_data_centre else 64)}
    if opcode in _SPECIAL_PIPE:
        return {SPECIAL: WARP_SIZE / _SPECIAL_LANES}
    if _INTEGER_PIPE.match(opcode):
        return {INTEGER: WARP_SIZE / _INTEGER_LANES}
    if opcode in ("LDTM", "STTM"):  # A scheduler is taken to move one register in a cycle.
        return {ISSUE: _tensor_memory_registers(op) / SCHEDULERS}
    if opcode in LOCAL_ACCESSES or opcode == "SHFL":
        return {L1: max(op.nbytes / 4, WARP_SIZE / gpu.load_store_lanes)}
    return {BARRIERS: BARRIER_CYCLES} if opcode == "BAR" else {}


def issue_cycles(block: Sequence[Op]) -> float:
    """A scheduler issues one instruction in a cycle, if it can read the operands that fast.

    Even and odd registers lie in two banks, and each gives one operand in a cycle. An operand that
    the last instruction of its pipe marked `.reuse`, in the same position, needs no read.
    """
    reads, reused = [0, 0], set[tuple[int, int]]()
    for op in block:
        if op.opcode in _FMA_PIPE:
            sources = [re.search(r"(?<!U)R(\d+)", each) for each in op.operands.split(",")[1:]]
            registers = {(k, int(x[1])): x.string for k, x in enumerate(sources) if x}
            for number in {number for _, number in registers.keys() - reused}:
                reads[number % 2] += 1
            reused = {key for key, text in registers.items() if ".reuse" in text}
    return max(len(block), *reads) / SCHEDULERS
