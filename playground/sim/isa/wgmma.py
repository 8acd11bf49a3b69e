"""A warpgroup's instructions: wgmma, and setmaxnreg."""

from __future__ import annotations

from playground.ptx.syntax import Integer, Vector
from playground.sim.hardware import shapes, wgmma
from playground.sim.hardware.collectives import WARP, WARPGROUP
from playground.sim.isa.copies import groups_to_keep
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.matrices import fragment, new_fragment, take_shape


def _take_hopper(decoder: Decoder) -> None:
    if (target := decoder.context.module.target) != "sm_90a":
        raise decoder.refuse(f"only sm_90a has it, and this is for {target}", "compile for sm_90a")
    decoder.require_all("sync", "aligned")


@decodes("wgmma.mma_async")
def _multiply(decoder: Decoder) -> None:
    if decoder.flag("sp"):
        raise decoder.refuse("it has no sparse matrices")
    _take_hopper(decoder)
    (m, n, k), types = take_shape(decoder), [decoder.require(*shapes.BITS) for _ in "dab"]
    if m != 64:
        raise decoder.refuse("its shape must have m = 64")
    if types[1] == "b1":
        decoder.require_all("and", "popc")
    in_registers = any(isinstance(each, Vector) for each in decoder.statement.operands[1:2])
    names = shapes.wgmma_flags(types, in_registers)
    d, a, b, scale_d, *rest = decoder.operands(4 + len(names))
    flags = dict(zip(names, map(decoder.immediate, rest), strict=True))
    for name, number in flags.items():
        if number not in names[name]:
            raise decoder.refuse(f"{name} cannot be {number}")

    count = shapes.registers(16 * n, types[0])
    sources = fragment(decoder, d, count, types[0])
    sources += fragment(decoder, a, 4, types[1]) if in_registers else [decoder.source(a, "b64")]
    statement = shapes.Wgmma(
        n=n,
        k=k,
        types=types,
        d=list(range(count)),
        a=list(range(count, len(sources))),
        b=len(sources),
        accumulates=not isinstance(scale_d, Integer) or scale_d.value != 0,
        negates=flags.get("scale-a") != flags.get("scale-b"),
        transposed=[flags.get(f"trans-{name}") == 1 for name in "ab"],
        saturates=types[0] == "s32" and decoder.flag("satfinite"),
        scale_d=None if isinstance(scale_d, Integer) else len(sources) + 1,
    )
    if problem := statement.problem():
        raise decoder.refuse(problem)
    sources.append(decoder.source(b, "b64"))
    if statement.scale_d is not None:
        sources.append(decoder.source(scale_d, "pred"))
    attributes, context = wgmma.attributes_of([statement], statement.d), decoder.context
    attributes["serialized"] = context.idioms.adds_products_early and not context.is_ours
    targets = new_fragment(decoder, d, count, types[0])
    decoder.run("nvvm.wgmma.mma_async", targets, sources, **attributes)


@decodes("wgmma.fence", "wgmma.commit_group")
def _fence_or_commit(decoder: Decoder) -> None:
    _take_hopper(decoder)
    decoder.operands(0)
    is_fence = decoder.name == "wgmma.fence"
    op = "nvvm.wgmma.fence.aligned" if is_fence else "nvvm.wgmma.commit.group.sync.aligned"
    decoder.run(op, [], [], team=WARPGROUP)


@decodes("wgmma.wait_group")
def _wait(decoder: Decoder) -> None:
    _take_hopper(decoder)
    keep = groups_to_keep(decoder)
    decoder.run("nvvm.wgmma.wait.group.sync.aligned", [], [], keep=keep, team=WARPGROUP)


@decodes("setmaxnreg")
def _set_register_count(decoder: Decoder) -> None:
    """Specialised warps may each run their own copy of it, so only a warp runs one together."""
    if not (target := decoder.context.module.target).endswith(("a", "f")):
        why = f"only sm_90a, sm_100a and the like have it, and this is for {target}"
        raise decoder.refuse(why, "compile for sm_90a")
    decoder.require_all("sync", "aligned")
    decoder.require("inc", "dec")
    decoder.require("u32")
    if decoder.immediate(decoder.operands(1)[0]) not in range(24, 257, 8):
        raise decoder.refuse("the count must be a multiple of 8 from 24 to 256")
    decoder.run("nvvm.setmaxregister", [], [], team=WARP)
