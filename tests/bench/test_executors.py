"""tests/notebook/test_lab.py has the test on a Dask cluster, with kernels from a cell."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

import numpy as np
import pytest

import playground as pg
from playground.bench import pickling, tasks
from playground.display.progress import Progress
from tests.bench.kernels import arrays, doubled, grid, scale

pytestmark = pytest.mark.usefixtures("on_cpu")
N, T, Wide = pg.Dim("N"), TypeVar("T"), pg.f64
maths = pg.dialects.math


def test_a_kernel_travels_with_its_annotations_helpers_and_options():
    def helper(value):
        wide: Wide = value
        return maths.sqrt(wide)

    @pg.kernel(fma=False, target="cpu")
    def root(x: pg.GlobalTensor[T, N], kind: pg.Const = pg.f16):
        x[N - 1] = kind(helper(x[0]))

    x = np.ones(2, np.float32)
    before = root.specialize(root.bind([x], {})).trace.text
    launch, y = pickling.unpack(pickling.pack((root[1, 1], pg.to_device(x))))
    copy = launch.kernel
    assert copy.specialize(copy.bind([y], {})).trace.text == before
    assert copy.settings == root.settings and copy.__wrapped__ is not root.__wrapped__


def test_tuning_on_threads():
    x, out = arrays()
    with ThreadPoolExecutor(2) as pool:
        space = {"STEP": [3, 1, 2], "block": [32]}
        result = pg.tune(scale, x, out, space=space, grid=grid, seconds=0, executor=pool)
    assert [each.parameters["STEP"] for each in result.failures] == [3]
    assert result.best["STEP"] != 3 and not out.any()


class Scripted(ThreadPoolExecutor):
    """Runs the first task, loses the second, and leaves the rest waiting."""

    def __init__(self):
        self.futures = []

    def submit(self, function, *args):
        self.futures.append(future := Future())
        if len(self.futures) == 1:
            future.set_result(function(*args))
        elif len(self.futures) == 2:
            future.set_exception(BrokenProcessPool("it died"))
        return future


def test_a_lost_task_is_listed_and_an_interrupt_cancels_the_rest(monkeypatch):
    def interrupt(self, done, so_far):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "update", interrupt)
    pool = Scripted()
    result = pg.sweep(doubled, {"n": [1, 2, 3]}, arrays, seconds=0, executor=pool)
    assert [each.error for each in result.timings] == ["", "BrokenProcessPool: it died"]
    assert result.interrupted and pool.futures[2].cancelled()


def test_what_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(pg.LaunchError, match=r"cannot be sent.*lock"):
        pg.sweep(lambda n: lock, {"n": [1]}, executor=Scripted())


def test_samples_are_taken_only_when_the_machines_other_workers_wait():
    events, inside = [], threading.Event()

    def measure():
        with tasks._sharing_the_machine() as alone:
            inside.set()
            with alone():
                events.append("sampled")

    with tasks._sharing_the_machine():
        (thread := threading.Thread(target=measure)).start()
        assert inside.wait(30)
        thread.join(0.05)
        events.append("compiled")
    thread.join()
    assert events == ["compiled", "sampled"]
