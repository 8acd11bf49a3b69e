"""The instructions on mbarriers."""

from __future__ import annotations

import numpy as np

from playground.ptx.syntax import Operand
from playground.sim.hardware import mbarriers
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.memory import SHARED, take_space
from playground.sim.isa.operands import Source


def _barrier(decoder: Decoder, operand: Operand) -> Source:
    decoder.since(80)
    decoder.require("b64")
    return decoder.address(operand, take_space(decoder, *SHARED))


def _take_order(decoder: Decoder, *orders: str) -> None:
    """Every arrival releases here, and every wait acquires."""
    decoder.choice("relaxed", *orders)
    decoder.choice("cta", "cluster")


@decodes("mbarrier.init", "mbarrier.inval")
def _begin_or_end(decoder: Decoder) -> None:
    address, *count = decoder.operands(2 if decoder.name == "mbarrier.init" else 1)
    sources = [_barrier(decoder, address), *(decoder.source(each, "u32") for each in count)]
    decoder.run(f"nvvm.{decoder.name}", [], sources, unit=decoder.name)


@decodes("mbarrier.expect_tx", "mbarrier.complete_tx", since=90)
def _count_bytes(decoder: Decoder) -> None:
    _take_order(decoder)
    address, nbytes = decoder.operands(2)
    sources = [_barrier(decoder, address), decoder.source(nbytes, "u32")]
    decoder.run(f"nvvm.{decoder.name}", [], sources, unit=decoder.name)


@decodes("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(decoder: Decoder) -> None:
    _take_order(decoder, "release")
    form = decoder.choice("expect_tx", "noComplete")
    token, address, *count = decoder.operands(3) if form else decoder.operands(2, 3)
    if count and form != "noComplete":
        decoder.since(90)
    op = "nvvm.mbarrier.arrive.expect_tx" if form == "expect_tx" else "nvvm.mbarrier.arrive"
    targets = [decoder.target(token, "b64")]
    sources = [_barrier(decoder, address), *(decoder.source(each, "u32") for each in count)]
    drops, no_complete = decoder.name == "mbarrier.arrive_drop", form == "noComplete"
    decoder.run(op, targets, sources, drops=drops, no_complete=no_complete, unit=decoder.name)


@decodes("cp.async.mbarrier.arrive")
def _track_copies(decoder: Decoder) -> None:
    sources, arrives = [_barrier(decoder, decoder.operands(1)[0])], decoder.flag("noinc")
    decoder.run("nvvm.cp.async.mbarrier.arrive", [], sources, arrives=arrives, unit=decoder.name)


@decodes("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(decoder: Decoder) -> None:
    """A loop that only polls becomes one wait, so that a deadlock's error can name the mbarrier."""
    _take_order(decoder, "acquire")
    by_token, may_sleep = not decoder.flag("parity"), decoder.name == "mbarrier.try_wait"
    if may_sleep:
        decoder.since(90)
    done, address, phase, *time_limit = decoder.operands(3, 4) if may_sleep else decoder.operands(3)
    for each in time_limit:
        decoder.source(each, "u32")
    sources = [_barrier(decoder, address), decoder.source(phase, "b64" if by_token else "b32")]
    targets, attributes = [decoder.target(done, "pred")], {"by_token": by_token, "unit": "wait"}
    if decoder.repeats_until_true:
        decoder.run("nvvm.mbarrier.try_wait.parity", [], sources, **attributes)
        decoder.compute(lambda: np.True_, targets, [])
    else:
        decoder.run("nvvm.mbarrier.test.wait", targets, sources, tests=True, **attributes)


@decodes("mbarrier.pending_count", since=80)
def _pending_count(decoder: Decoder) -> None:
    type_, (count, token) = decoder.require("b64"), decoder.operands(2)
    targets, sources = [decoder.target(count, "u32")], [decoder.source(token, type_)]
    decoder.compute(mbarriers.pending_count, targets, sources)


@decodes("fence.mbarrier_init", since=90)
def _fence(decoder: Decoder) -> None:
    decoder.require_all("release", "cluster")
    decoder.operands(0)
    decoder.run("nvvm.fence.mbarrier.init", [], [])
