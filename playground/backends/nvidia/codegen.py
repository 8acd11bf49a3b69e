"""From thread-level IR to PTX. It needs no GPU and no CUDA package."""

from __future__ import annotations

import time
from collections.abc import Callable

from mlir import ir
from mlir.dialects import gpu
from mlir.passmanager import PassManager

from playground.backends import variants
from playground.backends.build import Request
from playground.backends.llvm_ir import llvm_stage
from playground.backends.nvidia.chips import Chip, find_chip
from playground.backends.nvidia.passes.apply_cache_hints import ApplyCacheHints
from playground.backends.nvidia.passes.choose_maths import ChooseMaths
from playground.backends.nvidia.passes.declare_kernel import DeclareKernel
from playground.backends.nvidia.passes.fence_atomics import FenceAtomics
from playground.backends.nvidia.passes.lower_polls import LowerPolls
from playground.backends.nvidia.passes.place_registers import PlaceRegisters
from playground.backends.nvidia.passes.split_registers import SplitRegisters
from playground.backends.nvidia.passes.track_warp_masks import WARP_OPS
from playground.backends.nvidia.pipeline import gpu_thread_passes
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Stage, Upstream, run_passes
from playground.passes import pipelines
from playground.passes.link_status import LinkStatus

_TO_NVVM = Upstream(
    "convert-to-nvvm",
    "symbol-dce, convert-func-to-llvm,"
    " convert-nvgpu-to-nvvm, convert-nvvm-to-llvm, gpu.module(convert-vector-to-llvm"
    "{force-32bit-vector-indices=false}, convert-gpu-to-nvvm, convert-math-to-llvm,"
    " convert-arith-to-llvm, convert-ub-to-llvm),"
    # Directives give `.loc` lines. Full line tables would mark the PTX as a debug build.
    " reconcile-unrealized-casts, cse,"
    " ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}",
    "Rewrites every op in the `llvm` and `nvvm` dialects, which mirror LLVM IR one to one. Maths "
    "functions become calls into NVIDIA's libdevice.",
)
_OUR_NVVM_OPS = ("nvvm.read.ptx.sreg", "nvvm.barrier0", "nvvm.exit", *WARP_OPS)


def passes(chip: Chip, checked: bool, machine: Machine | None = None) -> list[Pass]:
    return [
        *gpu_thread_passes(checked, machine),
        FenceAtomics(),
        LinkStatus(),
        LowerPolls(together=machine is not None),
        PlaceRegisters(),
        ApplyCacheHints(chip),
        *[SplitRegisters()] * (machine is not None),
        pipelines.CANONICALIZE,
        ChooseMaths(),
        pipelines.LOWER_CONTROL_FLOW,
        _TO_NVVM,
        *[DeclareKernel()] * (machine is not None),
    ]


def generate(
    module: ir.Module, request: Request, facts: Facts, starting: Callable[[str], None]
) -> tuple[list[Stage], bytes]:
    chip_name, machine = variants.parse_gpu(request.variant)
    chip = find_chip(chip_name)
    assert chip is not None
    names = map(edit.name, edit.walk(module.operation))
    raw = any(n.startswith(("nvvm.", "nvgpu.")) and not n.startswith(_OUR_NVVM_OPS) for n in names)
    pipeline = passes(chip, request.checked, machine)
    if "pg.max_registers" in edit.kernel_of(module).attributes:
        pipeline.append(DeclareKernel())
    stages = run_passes(module, pipeline, facts, starting)

    starting("llvm-ir")
    kernels = module.body.operations[0]
    stages.append(llvm_stage(kernels, "cuda"))

    starting("ptx")
    began = time.perf_counter()
    # An old driver refuses a new PTX version, so ask for the lowest that the kernel can do with.
    if "wgmma" in stages[-1].text and chip.capability == 90:
        chip_name = "sm_90a"  # The suffix allows instructions that later chips lack.
    if machine and chip.capability == 75:
        facts.target.setdefault("ptx_version", 65)  # The first with `ldmatrix`.
    modern = raw or chip_name.endswith("a")
    version = max(chip.ptx_version, facts.target.get("ptx_version", 0), 80 * modern)
    target = f'#nvvm.target<O = 3, chip = "{chip_name}", features = "+ptx{version}">'
    kernels.attributes["targets"] = ir.ArrayAttr.get([ir.Attribute.parse(target)])
    PassManager.parse("builtin.module(gpu-module-to-binary{format=isa})").run(module.operation)
    ptx = gpu.ObjectAttr(module.body.operations[0].attributes["objects"][0]).object.rstrip(b"\0")
    about = (
        "LLVM optimises the kernel and writes it as PTX, NVIDIA's portable assembly language. The "
        "driver turns that into the chip's own instructions when the kernel is loaded."
    )
    stages.append(Stage("ptx", "ptx", ptx.decode(), time.perf_counter() - began, about))
    return stages, ptx
