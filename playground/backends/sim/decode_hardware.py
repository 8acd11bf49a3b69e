"""Reads the ops of tensor cores and asynchronous units into plain data."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import nvvm

from playground.backends.nvidia.chips import find_chip
from playground.backends.sim.decode import USE_A_GPU
from playground.ir import edit
from playground.ir.attributes import TENSOR
from playground.ir.edit import enum_name
from playground.ir.pass_manager import Refusal
from playground.sim.hardware import assembly, clusters, shapes, wgmma
from playground.sim.hardware.collectives import WARP, WARPGROUP

_TmaLoad = nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp
_TmaStore = nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp


@dataclass
class Part:
    """One instruction. If an op has two, the result of the first is the second's first operand."""

    name: str
    operands: list[ir.Value]
    attributes: dict[str, object] = field(default_factory=dict)
    since: int = 70  # The first compute capability to have it.


def parts(op: ir.OpView, name: str, chip: str | None) -> list[Part] | None:
    """The instructions that an op becomes, or None if it is not one of this file's ops."""
    if name not in _DECODERS:
        return None
    found = _DECODERS[name](op)
    found = found if isinstance(found, list) else [found]
    last, target = found[-1], find_chip(chip or "")
    if (predicate := getattr(op, "predicate", None)) is not None:
        last.operands.append(predicate)
        last.attributes["predicated"] = True
    only_hopper = "wgmma" in last.name
    if target and (target.capability != 90 if only_hopper else target.capability < last.since):
        chips = "only sm_90 has it" if only_hopper else f"it came with sm_{last.since}"
        fix = f'simulate a chip that has it, with .on("sim:sm_{last.since}")'
        raise Refusal.at(op, f"{target.name} cannot run this {last.name}: {chips}", fix)
    return found


def _shape(op: ir.OpView) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"= (\d+)", str(op.attributes["shape"]))))


def _given(*values: ir.Value | None) -> list[ir.Value]:
    return [value for value in values if value is not None]


def _refusal(op: ir.OpView, what: str) -> Refusal:
    return Refusal.at(op, f"the simulator cannot run {edit.name(op)} {what}", USE_A_GPU)


def _access(op: ir.OpView, kind: str, nbytes: int, **more: object) -> dict[str, object]:
    tensor = TENSOR.get(op)
    return dict(access=kind, type="i8", nbytes=nbytes, alignment=nbytes, tensor=tensor, **more)


def _plain(since: int, *operands: str, **attributes: object) -> Callable[[ir.OpView], Part]:
    """An op that is one instruction, with those of the named `operands` that it has been given."""

    def decode(op: ir.OpView) -> Part:
        given = _given(*(getattr(op, name) for name in operands))
        return Part(edit.name(op), given, dict(attributes), since)

    return decode


def _wait(since: int, key: str, **attributes: object) -> Callable[[ir.OpView], Part]:
    def decode(op: ir.OpView) -> Part:
        found = {"keep": edit.int_attr(op, key), "read": "read" in op.attributes, **attributes}
        return Part(edit.name(op), [], found, since)

    return decode


def _matrices(op: ir.OpView) -> Part:
    if _shape(op) != (8, 8) or enum_name(op, "eltType") != "b16":
        raise _refusal(op, "on other than 8x8 matrices of b16")
    is_load = edit.name(op) == "nvvm.ldmatrix"
    count = edit.int_attr(op, "num") if is_load else len(op.operands) - 1
    attributes = _access(op, "load" if is_load else "store", 16, count=count, team=WARP)
    attributes["transposed"] = enum_name(op, "layout") == "col"
    return Part(edit.name(op), list(op.operands), attributes, 75 if is_load else 90)


def _mma(op: nvvm.MmaOp) -> Part:
    implied = "f64" if str(op.operandA[0].type) == "f64" else "f16"
    types = [enum_name(op, f"multiplicand{name}PtxType", implied) for name in "AB"]
    m, n, k = _shape(op)
    since = shapes.MMA.get(shapes.FAMILIES.get(types[0], ""), {}).get((m, n, k))
    if since is None:
        raise _refusal(op, f"as m{m}n{n}k{k} on {types[0]}")
    held = str(op.operandC[0].type)
    if held not in str(op.result.type):
        raise _refusal(op, "with a result of another type than its accumulator")
    total = "f16" if "f16" in held else held.replace("i32", "s32")
    attributes = {
        "shape": [m, n, k],
        "elements": [total, *types, total],
        "xor": enum_name(op, "b1Op") == "xor_popc",
        "registers": [len(op.operandA), len(op.operandB)],
        "saturates": enum_name(op, "intOverflowBehavior") == "satfinite",
        "team": WARP,
        "flops": 2 * m * n * k / WARP,
    }
    return Part(edit.name(op), list(op.operands), attributes, since)


def _fp8_mma(op: ir.OpView) -> Part:
    """LLVM's intrinsic, whose name ends with the types of D, A, B and C."""
    attributes = {
        "shape": [16, 8, 32],
        "elements": edit.str_attr(op, "intrin").split(".")[-4:],
        "registers": [4, 2],
        "saturates": False,
        "team": WARP,
        "flops": 2 * 16 * 8 * 32 / WARP,
    }
    return Part("nvvm.mma.sync", list(op.operands), attributes, shapes.MMA["f8"][16, 8, 32])


def _to_tf32(op: ir.OpView) -> Part:
    rounding = enum_name(op, "rnd", "none")
    if rounding not in ("rna", "rn", "rz"):
        raise _refusal(op, f"with the rounding mode {rounding}")
    relu = "relu" in op.attributes and ir.BoolAttr(op.attributes["relu"]).value
    saturates = enum_name(op, "sat") == "satfinite"
    attributes = {"rounding": rounding, "relu": relu, "saturates": saturates}
    return Part(edit.name(op), [op.operands[0]], attributes, 80 if rounding == "rna" else 90)


def _copy(op: nvvm.CpAsyncOp) -> list[Part]:
    nbytes = edit.int_attr(op, "size")
    fetch = Part("cp.async.fetch", _given(op.src, op.cpSize), _access(op, "load", nbytes))
    write = _access(op, "store", nbytes, unit="cp.async") | {"tensor": None}
    return [fetch, Part(edit.name(op), [op.dst], write, 80)]


def _named_barrier(op: nvvm.BarrierOp | nvvm.BarrierArriveOp) -> list[Part]:
    if len(op.results):
        raise _refusal(op, "with a reduction")
    waits = edit.name(op) == "nvvm.barrier"
    attributes: dict[str, object] = {"waits": waits, "has_id": op.barrierId is not None}
    arrive = Part("nvvm.barrier.arrive", _given(op.barrierId, op.numberOfThreads), attributes)
    return [arrive, Part("nvvm.barrier", [])] if waits else [arrive]


def _tma(op: _TmaLoad | _TmaStore) -> Part:
    if enum_name(op, "mode", "tile") != "tile" or len(getattr(op, "im2colOffsets", ())):
        raise _refusal(op, "in any mode but tile")
    if isinstance(op, _TmaStore):
        kind, places, mask = "store", [op.srcMem], []
    else:
        kind, places, mask = "load", [op.dstMem, op.mbar], _given(op.multicastMask)
    attributes = _access(op, kind, 16, unit=f"TMA {kind}", rank=len(op.coordinates))
    if mask:
        attributes["multicast"] = True
    return Part(edit.name(op), [op.tmaDescriptor, *places, *op.coordinates, *mask], attributes, 90)


def _cluster_barrier(op: ir.OpView) -> Part:
    name = edit.name(op).removesuffix(".relaxed")
    return Part(name, [], {"aligned": "aligned" in op.attributes}, 90)


def _proxy_fence(op: ir.OpView) -> Part:
    covers_shared = enum_name(op, "kind") in ("async", "async.shared")
    return Part(edit.name(op), [], {"covers_shared": covers_shared}, 90)


def _wgmma(op: ir.OpView) -> Part:
    """The PTX statement that this op stands for. Its accumulator is still packed in a struct."""
    _, n, k = _shape(op)
    statement = shapes.Wgmma(
        n=n,
        k=k,
        types=[enum_name(op, f"type{name}") for name in "DAB"],
        d=list(range(n // 2)),
        a=[1],
        b=2,
        accumulates=enum_name(op, "scaleD") == "one",
        negates=enum_name(op, "scaleA") != enum_name(op, "scaleB"),
        transposed=[enum_name(op, "layoutA") == "col", enum_name(op, "layoutB") == "row"],
        saturates=enum_name(op, "satfinite") == "satfinite",
    )
    return _products(op, [statement], None)


def _products(op: ir.OpView, statements: list[shapes.Wgmma], tied: list[int | None] | None) -> Part:
    for statement in statements:
        if statement.types[0] == "f16":
            raise _refusal(op, "with f16 accumulators")
        if problem := statement.problem():
            raise Refusal.at(op, f"the simulator cannot run this wgmma: {problem}", USE_A_GPU)
    attributes = wgmma.attributes_of(statements, tied)
    return Part("nvvm.wgmma.mma_async", list(op.operands), attributes, 90)


def _inline_asm(op: ir.OpView) -> Part:
    text, tied = edit.str_attr(op, "asm_string"), assembly.ties(edit.str_attr(op, "constraints"))
    if not text.strip() and None not in tied:
        return Part("asm.identity", list(op.operands), {"tied": tied})
    try:
        return _products(op, assembly.parse(text, tied, len(op.operands)), tied)
    except ValueError as error:
        message = f"the simulator cannot run this llvm.inline_asm: {error}"
        fix = f"use wgmma.mma_async statements, or no text and tied operands, or {USE_A_GPU}"
        raise Refusal.at(op, message, fix) from None


_DECODERS: dict[str, Callable[..., Part | list[Part]]] = {
    "nvvm.ldmatrix": _matrices,
    "nvvm.stmatrix": _matrices,
    "nvvm.mma.sync": _mma,
    **{
        f"llvm.nvvm.mma.m16n8k32.row.col.f32.{a}.{b}": _fp8_mma
        for a in ("e4m3", "e5m2")
        for b in ("e4m3", "e5m2")
    },
    "nvvm.convert.float.to.tf32": _to_tf32,
    "nvvm.cp.async.shared.global": _copy,
    "nvvm.cp.async.commit.group": _plain(80),
    "nvvm.cp.async.wait.group": _wait(80, "n"),
    "nvvm.barrier": _named_barrier,
    "nvvm.barrier.arrive": _named_barrier,
    "nvvm.mbarrier.init": _plain(80, "addr", "count"),
    "nvvm.mbarrier.inval": _plain(80, "addr"),
    "nvvm.mbarrier.arrive": _plain(80, "addr", "count"),
    "nvvm.mbarrier.arrive.expect_tx": _plain(90, "addr", "txcount"),
    "nvvm.mbarrier.expect_tx": _plain(90, "addr", "txcount"),
    "nvvm.mbarrier.try_wait.parity": _plain(90, "addr", "phase"),
    "nvvm.fence.mbarrier.init": _plain(90),
    "nvvm.cp.async.bulk.tensor.shared.cluster.global": _tma,
    "nvvm.cp.async.bulk.tensor.global.shared.cta": _tma,
    "nvvm.cp.async.bulk.commit.group": _plain(90),
    "nvvm.cp.async.bulk.wait_group": _wait(90, "group"),
    "nvvm.prefetch": lambda op: Part(edit.name(op), [], {}, 90 if op.tensormap else 70),
    "nvvm.fence.proxy": _proxy_fence,
    "nvvm.cluster.arrive": _cluster_barrier,
    "nvvm.cluster.arrive.relaxed": _cluster_barrier,
    "nvvm.cluster.wait": _cluster_barrier,
    "nvvm.mapa": _plain(90, "a", "b"),
    **{f"nvvm.read.ptx.sreg.{name}": _plain(90) for name in clusters.REGISTERS},
    "nvvm.setmaxregister": _plain(90, team=WARPGROUP),
    "nvvm.elect.sync": _plain(90, "membermask"),
    "nvvm.wgmma.fence.aligned": _plain(90, team=WARPGROUP),
    "nvvm.wgmma.commit.group.sync.aligned": _plain(90, team=WARPGROUP),
    "nvvm.wgmma.wait.group.sync.aligned": _wait(90, "group", team=WARPGROUP),
    "nvvm.wgmma.mma_async": _wgmma,
    "llvm.inline_asm": _inline_asm,
}
