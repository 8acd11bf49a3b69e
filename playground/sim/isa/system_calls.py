"""Calls of the functions that the driver supplies: CUDA's `printf` and `assert`."""

from __future__ import annotations

from playground.ptx.syntax import Address, Function, Operand, Symbol
from playground.sim.isa.decoder import Decoder
from playground.sim.isa.memory import access
from playground.sim.program import LOCAL_SPACE

# The bytes of each result, and of each parameter.
_SIGNATURES = {"vprintf": ([4], [8, 8]), "__assertfail": ([], [8, 8, 4, 8, 8])}


def decode(decoder: Decoder, callee: Function, actuals: list[Operand]) -> None:
    if callee.name not in _SIGNATURES:
        why = f"`{callee.name}` is declared, but this module does not define it"
        raise decoder.refuse(why, "link its code into the module, or do without it")
    results, parameters = _SIGNATURES[callee.name]
    sizes = [getattr(each.of, "size", 0) if isinstance(each, Symbol) else 0 for each in actuals]
    if sizes != results + parameters:
        raise decoder.refuse(f"these are not the `.param` arguments of `{callee.name}`")
    places = [
        (decoder.address(Address(each), "param"), f"i{8 * size}", size)
        for each, size in zip(actuals, sizes, strict=True)
        if isinstance(each, Symbol)
    ]
    arguments = []
    for address, type_, size in places[len(results) :]:
        attributes = access("load", type_, size, space=LOCAL_SPACE)
        arguments += decoder.produce("llvm.load", 1, [address], **attributes)
    returned = decoder.produce(callee.name, len(results), arguments)
    for value, (address, type_, size) in zip(returned, places, strict=False):
        decoder.run("llvm.store", [], [value, address], **access("store", type_, size))
