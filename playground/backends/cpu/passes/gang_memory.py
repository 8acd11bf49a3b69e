"""Loads and stores for a gang. The pattern of the addresses picks the instruction."""

from __future__ import annotations

from mlir import ir
from mlir.dialects import arith, llvm, vector

from playground.backends.cpu.passes.lanes import Gang, Lanes, Mask, Strided, Varying
from playground.ir import edit
from playground.ir.control_flow import branch


def _is_consecutive(address: Lanes, element: ir.Type) -> bool:
    if not (isinstance(address, Strided) and isinstance(address.stride, int)):
        return False
    return address.stride == edit.size_of(element)


def load(gang: Gang, address: Lanes, element: ir.Type, mask: Mask) -> ir.Value:
    type_, size = gang.vector_type(element), edit.size_of(element)
    if not _is_consecutive(address, element):
        if isinstance(address, Strided) and mask.bits is None:
            # Working each address out is quicker than taking a vector of them apart.
            places = (gang.lane(address, k) for k in range(gang.count))
            elements = [llvm.load(element, place) for place in places]
            return edit.as_value(vector.from_elements(type_, elements))
        addresses = gang.vector(address)
        if mask.bits is not None:
            # Idle lanes read where a running one does, which is safe and needs no branches.
            safe = gang.vector(Strided(gang.lane(address, gang.first(mask))))
            addresses = arith.select(gang.flags(mask), addresses, safe)
        every_lane = gang.flags(Mask())
        return edit.as_value(llvm.intr_masked_gather(type_, addresses, every_lane, [], size))
    start = gang.lane(address, 0)
    if mask.bits is None:
        return edit.as_value(llvm.load(type_, start, alignment=size))

    def partly() -> list[ir.Value]:
        if size >= 4:  # AVX2 can mask only whole words.
            flags, zeros = gang.flags(mask), gang.zeros(element)
            return [llvm.intr_masked_load(type_, start, flags, size, pass_thru=zeros)]
        return gang.for_each(mask, [element], lambda k: [llvm.load(element, gang.lane(address, k))])

    whole = gang.is_full(mask.bits)
    return branch(whole, [type_], lambda: [load(gang, address, element, Mask())], partly)[0]


def store(
    gang: Gang, address: Lanes, value: Lanes, element: ir.Type, mask: Mask, nontemporal: bool
) -> None:
    """A `nontemporal` store bypasses the cache, if it is of a whole, aligned vector."""
    size = edit.size_of(element)

    def one(number: int | ir.Value) -> list[ir.Value]:
        llvm.store(gang.lane(value, number), gang.lane(address, number), alignment=size)
        return []

    def at_once(alignment: int, past_the_cache: bool = False) -> list[ir.Value]:
        start = gang.lane(address, 0)
        llvm.store(gang.vector(value), start, alignment=alignment, nontemporal=past_the_cache)
        return []

    def whole() -> list[ir.Value]:
        if not nontemporal:
            return at_once(size)
        start = llvm.ptrtoint(edit.integer_type(), gang.lane(address, 0))
        aligned = edit.compare("eq", arith.andi(start, edit.integer(15)), 0)
        return branch(aligned, [], lambda: at_once(16, True), lambda: at_once(size))

    if isinstance(address, Strided) and address.is_uniform:
        one(gang.last(mask))
    elif _is_consecutive(address, element) and mask.bits is None:
        whole()
    elif _is_consecutive(address, element):
        # AMD's masked store takes as long as a loop over the lanes, so it is not used.
        branch(gang.is_full(gang.bits(mask)), [], whole, lambda: gang.for_each(mask, [], one))
    elif mask.bits is None:
        llvm.intr_masked_scatter(gang.vector(value), gang.vector(address), gang.flags(mask), size)
    else:
        gang.for_each(mask, [], one)


def sum_of_lanes(gang: Gang, value: Lanes, element: ir.Type, mask: Mask) -> ir.Value:
    """What the running lanes would add to one place, so that a single atomic can do it."""
    terms = arith.select(gang.flags(mask), gang.vector(value), gang.zeros(element))
    return gang.reduce("add", terms)


def permute(gang: Gang, value: Lanes, source: Lanes, spare: ir.Value) -> ir.Value:
    """Each lane takes the value of lane `source`, by way of some spare memory."""
    values = gang.vector(value)
    element = edit.element_type(values)
    llvm.store(llvm.freeze(values), spare, alignment=edit.size_of(element))
    # An idle lane's source may be anything, and still has to be inside the vector.
    top = gang.vector(Strided(edit.integer(gang.count - 1, 32)))
    inside = arith.andi(llvm.freeze(gang.vector(source)), top)
    return load(gang, Varying(edit.offset_pointer(spare, inside, element)), element, Mask())
