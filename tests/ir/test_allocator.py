import itertools

from hypothesis import given
from hypothesis import strategies as st

from playground.ir.allocator import first_fit


def test_buffers_that_interfere_follow_each_other_and_are_aligned():
    requests = [("a", 10, 16), ("b", 4, 4), ("c", 8, 64)]
    assert first_fit(requests, lambda a, b: True) == {"a": 0, "b": 12, "c": 64}


def test_buffers_that_do_not_interfere_share_the_lowest_aligned_byte_above_the_floor():
    requests = [("a", 100, 16), ("b", 4, 4)]
    assert first_fit(requests, lambda a, b: False, floor=17) == {"a": 32, "b": 20}


def test_a_gap_is_used_only_if_it_is_large_enough():
    def place(nbytes):
        requests = [("dead", 32, 1), ("live", 8, 1), ("new", nbytes, 1)]
        return first_fit(requests, lambda a, b: "live" in (a, b))["new"]

    assert (place(32), place(33)) == (0, 40)


@given(
    sizes=st.lists(st.tuples(st.integers(1, 12), st.sampled_from([1, 4, 16])), max_size=6),
    edges=st.sets(st.frozensets(st.integers(0, 5), min_size=2, max_size=2)),
    floor=st.integers(0, 20),
)
def test_each_buffer_gets_the_lowest_offset_that_a_search_finds(sizes, edges, floor):
    def interfere(a, b):
        return frozenset((a, b)) in edges

    starts = first_fit([(k, *each) for k, each in enumerate(sizes)], interfere, floor)
    for k, (nbytes, alignment) in enumerate(sizes):
        earlier = [other for other in range(k) if interfere(k, other)]
        taken = {starts[other] + byte for other in earlier for byte in range(sizes[other][0])}
        aligned = (start for start in itertools.count(floor) if start % alignment == 0)
        assert starts[k] == next(s for s in aligned if taken.isdisjoint(range(s, s + nbytes)))
