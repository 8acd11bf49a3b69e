"""The instructions of clusters."""

from __future__ import annotations

from playground.sim.isa.decoder import Decoder, decodes


@decodes("barrier.cluster", since=90)
def _barrier(decoder: Decoder) -> None:
    """Every arrival releases here, even one that is `.relaxed`."""
    decoder.operands(0)
    aligned = decoder.flag("aligned")
    if decoder.require("arrive", "wait") == "arrive":
        decoder.choice("release", "relaxed")
        decoder.run("nvvm.cluster.arrive", [], [], aligned=aligned)
    else:
        decoder.flag("acquire")
        decoder.run("nvvm.cluster.wait", [], [], aligned=aligned)


@decodes("mapa", since=90)
def _map_address(decoder: Decoder) -> None:
    decoder.flag("shared::cluster")
    type_, (d, a, rank) = decoder.require("u32", "u64"), decoder.operands(3)
    sources = [decoder.source(a, type_), decoder.source(rank, "u32")]
    decoder.run("nvvm.mapa", [decoder.target(d, type_)], sources)


@decodes("getctarank", since=90)
def _rank_of_address(decoder: Decoder) -> None:
    decoder.flag("shared::cluster")
    type_, (d, a) = decoder.require("u32", "u64"), decoder.operands(2)
    decoder.run("getctarank", [decoder.target(d, "u32")], [decoder.source(a, type_)])
