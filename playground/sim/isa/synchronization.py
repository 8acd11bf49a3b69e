"""Barriers, fences, and what the lanes of a warp do together."""

from __future__ import annotations

from playground.ptx.syntax import Integer, Operand, Pair, Sink
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.memory import SCOPES
from playground.sim.isa.operands import Target

_REDUCTIONS = {
    **dict.fromkeys(("add", "min", "max"), ("u32", "s32")),
    **dict.fromkeys(("and", "or", "xor"), ("b32",)),
}


def _results(decoder: Decoder, operand: Operand) -> list[Target]:
    """A word and a predicate, as in `d|p`. The predicate may be left out."""
    d, p = operand if isinstance(operand, Pair) else (operand, Sink())
    return [decoder.target(d, "b32"), decoder.target(p, "pred")]


@decodes("bar", "barrier")
def _barrier(decoder: Decoder) -> None:
    decoder.flag("cta")
    aligned = decoder.name == "bar" or decoder.flag("aligned")
    kind, reduction = decoder.require("sync", "arrive", "red"), None
    if kind == "red":
        reduction = decoder.require("popc", "and", "or")
        type_ = decoder.require("u32" if reduction == "popc" else "pred")
        d, *given, vote = decoder.operands(3, 4)
        targets, votes = [decoder.target(d, type_)], [decoder.source(vote, "pred")]
    else:
        given, targets, votes = decoder.operands(*(2,) if kind == "arrive" else (1, 2)), [], []
    number = given[0].value if isinstance(given[0], Integer) else None
    if number is not None and not 0 <= number < 16:
        raise decoder.refuse("a block's barriers are numbered from 0 to 15")
    if len(given) == 2 or number is None or number in decoder.context.layout.counted_barriers:
        sources = [decoder.source(each, "u32") for each in given] + votes
        waits, reduces = kind != "arrive", bool(votes)
        decoder.run("nvvm.barrier.arrive", [], sources, waits=waits, has_id=True, reduces=reduces)
        if waits:
            decoder.run("nvvm.barrier", targets, [], reduction=reduction)
        return
    # Our own compiler has every thread reach one and the same barrier, so anything else is a fault.
    sync_key = None if decoder.context.is_ours else f"barrier {number} {reduction}"
    attributes = {"reduction": reduction, "sync_key": sync_key, "aligned": aligned}
    decoder.run("nvvm.barrier0", targets, votes, **attributes)


@decodes("bar.warp.sync")
def _warp_barrier(decoder: Decoder) -> None:
    members = decoder.source(decoder.operands(1)[0], "b32")
    decoder.run("nvvm.bar.warp.sync", [], [members], sync_key=decoder.name)


@decodes("membar", "fence")
def _fence(decoder: Decoder) -> None:
    decoder.operands(0)
    if decoder.name == "fence":
        decoder.choice("sc", "acq_rel", "acquire", "release")
        decoder.choice("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
    decoder.require(*SCOPES, "gl")
    decoder.run("llvm.fence", [], [])


@decodes("nanosleep", since=70)
def _sleep(decoder: Decoder) -> None:
    duration = decoder.source(decoder.operands(1)[0], decoder.require("u32"))
    decoder.run("nvvm.nanosleep", [], [duration])


@decodes("pmevent")
def _profiler_event(decoder: Decoder) -> None:
    """No profiler is listening."""
    decoder.flag("mask")
    decoder.immediate(decoder.operands(1)[0])
    decoder.run("nvvm.pmevent", [], [])


@decodes("griddepcontrol", since=90)
def _wait_for_other_grids(decoder: Decoder) -> None:
    """Launches never overlap here."""
    decoder.require("wait", "launch_dependents")
    decoder.operands(0)
    decoder.run("llvm.fence", [], [])


def _exchange(decoder: Decoder, kind: str, type_: str) -> dict[str, object]:
    """The attributes of an instruction by which lanes pass values to each other."""
    sync_key = f"{decoder.name} {kind} {type_}"
    return {"kind": kind, "sync_key": sync_key, "orders": not decoder.context.is_ours}


@decodes("shfl")
def _shuffle(decoder: Decoder) -> None:
    decoder.require("sync")
    kind, type_ = decoder.require("up", "down", "bfly", "idx"), decoder.require("b32")
    results, a, b, c, members = decoder.operands(5)
    targets, attributes = _results(decoder, results), _exchange(decoder, kind, type_)
    sources = [decoder.source(each, "b32") for each in (members, a, b, c)]
    decoder.run("nvvm.shfl.sync", targets, sources, with_validity=True, **attributes)


@decodes("vote")
def _vote(decoder: Decoder) -> None:
    decoder.require("sync")
    kind = decoder.require("all", "any", "uni", "ballot")
    type_ = decoder.require("b32" if kind == "ballot" else "pred")
    d, a, members = decoder.operands(3)
    sources = [decoder.source(members, "b32"), decoder.source(a, "pred")]
    targets = [decoder.target(d, type_)]
    decoder.run("nvvm.vote.sync", targets, sources, **_exchange(decoder, kind, type_))


@decodes("match", since=70)
def _match(decoder: Decoder) -> None:
    decoder.require("sync")
    kind, type_ = decoder.require("any", "all"), decoder.require("b32", "b64")
    results, a, members = decoder.operands(3)
    targets = _results(decoder, results)
    sources = [decoder.source(members, "b32"), decoder.source(a, type_)]
    decoder.run("nvvm.match.sync", targets, sources, **_exchange(decoder, kind, type_))


@decodes("redux")
def _reduce(decoder: Decoder) -> None:
    decoder.require("sync")
    decoder.since(80)
    kind = decoder.require(*_REDUCTIONS)
    type_, (d, a, members) = decoder.require(*_REDUCTIONS[kind]), decoder.operands(3)
    targets, attributes = [decoder.target(d, type_)], _exchange(decoder, kind, type_)
    sources = [decoder.source(members, "b32"), decoder.source(a, type_)]
    decoder.run("nvvm.redux.sync", targets, sources, is_signed=type_ == "s32", **attributes)


@decodes("activemask")
def _active_mask(decoder: Decoder) -> None:
    decoder.run("activemask", [decoder.target(decoder.operands(1)[0], decoder.require("b32"))], [])


@decodes("elect.sync", since=90)
def _elect(decoder: Decoder) -> None:
    results, members = decoder.operands(2)
    if not isinstance(results, Pair):
        raise decoder.refuse("it gives two results, as in `d|p`")
    sources = [decoder.source(members, "b32")]
    targets = [decoder.target(results.first, "u32"), decoder.target(results.second, "pred")]
    decoder.run("nvvm.elect.sync", targets, sources, with_leader=True)


@decodes("trap", "brkpt")
def _trap(decoder: Decoder) -> None:
    decoder.operands(0)
    decoder.run("trap", [], [], what=f"runs a `{decoder.name}`")
