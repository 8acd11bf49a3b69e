import itertools

import numpy as np
import pytest

import playground as pg
from tests.backends.nvidia.conftest import fake  # noqa: F401

pytest.importorskip("cuda")


def taking(gpu, milliseconds):
    return lambda *_: gpu.queue(1, lambda: setattr(gpu, "clock", gpu.clock + milliseconds))


def test_a_slow_host_gets_more_flushes_to_hide_behind(fake, monkeypatch):  # noqa: F811
    from playground.backends.nvidia.driver import timing

    # Each call takes the host 5 s, and the fake takes 1 s for a flush.
    ticks = itertools.count(0, 5)
    monkeypatch.setattr(timing, "perf_counter", lambda: next(ticks))
    timing.time_runs(taking(fake, 2), 1)
    fake.calls.clear()
    assert timing.time_runs(taking(fake, 2), 40) == [0.002] * 40
    assert fake.calls.count("cuMemsetD8Async") == 40 * 10


def test_a_baseline_with_gpu_arrays_is_timed_by_events_and_named_for_the_gpu(fake):  # noqa: F811
    work, x = taking(fake, 3), pg.to_device(np.ones(4, np.float32))
    result = pg.bench(lambda x: work(), x, baselines={"other": taking(fake, 6)}, seconds=0)
    assert (result.median, result.baselines["other"].median) == (0.003, 0.006)
    assert result.device == "Fake GPU" and result.records()[1]["versions"].endswith("cuda 12.4")


def test_a_roofline_measures_its_ceilings_on_the_gpu(fake, monkeypatch):  # noqa: F811
    from playground.bench import ceilings

    monkeypatch.setattr(ceilings, "to_device", lambda x: pg.to_device(x[:8]))
    fake.behaviour = lambda launch: setattr(fake, "clock", fake.clock + 2)
    work, x = taking(fake, 4), pg.to_device(np.ones(4, np.float32))
    roofline = pg.roofline(pg.bench(lambda x: work(), x, flops=1, nbytes=2**30), seconds=0)
    assert roofline.ceilings["memory"].bytes_per_second == 2**30 / 0.002
    assert "50% of the memory ceiling" in roofline.sentences[0]


def test_a_library_matmul_on_tensor_cores_is_counted_once_for_each_block(fake):  # noqa: F811
    fake.behaviour = lambda launch: setattr(fake, "clock", fake.clock + 2)
    a, b, c = (pg.to_device(np.zeros(s, np.float16)) for s in ((200, 64), (64, 136), (200, 136)))
    result = pg.bench(pg.ops.matmul, a, b, out=c, seconds=0)
    assert (result.median, result.work.arithmetic) == (0.002, "f16 dot")
    assert result.work.flops == 2 * 200 * 64 * 136
    assert result.work.nbytes == a.nbytes + b.nbytes + c.nbytes
