"""Sends each arithmetic opcode to integers.py or floats.py, as its type says."""

from __future__ import annotations

from playground.sim.isa import floats, integers
from playground.sim.isa.decoder import Decoder, decodes


@decodes(*integers.DECODERS, *floats.DECODERS)
def _by_type(decoder: Decoder) -> None:
    has_float_type = any(each in floats.FLOAT_TYPES for each in decoder.modifiers)
    is_float = has_float_type or decoder.name not in integers.DECODERS
    if is_float and decoder.name in floats.DECODERS:
        floats.DECODERS[decoder.name](decoder)
    else:
        integers.DECODERS[decoder.name](decoder)
