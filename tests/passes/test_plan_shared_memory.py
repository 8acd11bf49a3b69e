import numpy as np
import pytest

import playground as pg


@pg.kernel
def two_phases(x, n, separated: pg.Const[bool], in_loop: pg.Const[bool] = False):
    t, first, second = pg.thread_id(), pg.shared(n), pg.shared(n)

    def phases():
        first[t] = x[t]
        pg.barrier()
        value = first[7 - t]
        if separated:
            pg.barrier()
        second[t] = value + 1
        pg.barrier()
        x[t] = second[(t + 1) % 8]

    if in_loop:
        for _ in range(1):
            phases()
    else:
        phases()
    if t == 0:
        x[8] = second.get_phy_addr() - first.get_phy_addr()


@pytest.mark.parametrize(
    ("separated", "in_loop", "distance"), [(True, False, 0), (False, False, 48), (True, True, 48)]
)
def test_only_a_barrier_between_lifetimes_lets_buffers_share(target, separated, in_loop, distance):
    x = np.arange(9, dtype=np.float32)
    two_phases[1, 8](x, 9, separated, in_loop)
    assert x.tolist() == [7, 6, 5, 4, 3, 2, 1, 8, distance]


def test_reuse_makes_room_and_shows_in_the_stage(check):
    @pg.kernel
    def large(x):
        for k in pg.static_range(3):
            tile = pg.shared(15_000)
            tile[0] = k
            x[k] = tile[0]
            pg.barrier()

    x = np.zeros(3, np.float32)
    patterns = "CHECK: %shared_memory = memref.alloc\nCHECK-COUNT-3: memref.view %shared_memory"
    stage = check(large, (x,), "plan-shared-memory", patterns, target="sm_75")
    assert stage.note.count("tile is at byte 0") == 3
    assert large.compile(x, target="sm_75").resources.shared_bytes == 60_000


def test_too_much_is_refused_for_the_chip_and_at_launch(target):
    @pg.kernel
    def fixed(x):
        pg.shared(20_000)[0] = 0

    x = np.zeros(9, np.float32)
    with pytest.raises(pg.CompileError, match=r"80,000 bytes .* at most 65,536 on sm_75"):
        fixed.compile(x, target="sm_75")
    with pytest.raises(pg.LaunchError, match="8,000,000 bytes of shared memory"):
        two_phases[1, 8](x, 10**6, False)
    with pytest.raises(pg.LaunchError, match="negative size -1"):
        two_phases[1, 8](x, -1, False)
