import functools
import gc
import importlib.util
import threading

import pytest

import playground as pg
from playground.ops import _host
from playground.targets import deferred

# cuda-python is not installed on macOS.
collect_ignore_glob = [] if importlib.util.find_spec("cuda") else ["test_*.py"]


@pytest.fixture
def fake(monkeypatch):
    """Launches go to a fake driver, also on a machine that has a real one."""
    from playground.targets.cuda import device, driver, flight, tensor_maps, timing
    from tests.targets.cuda.fake_driver import FakeDriver

    pg.synchronize()
    gpu = FakeDriver()
    gpu.install(monkeypatch)
    tensor_maps.encode.cache_clear()
    monkeypatch.setattr(_host, "_kept", threading.local())
    singletons = (device, "_find"), (driver, "context"), (flight, "current"), (timing, "_stopwatch")
    for module, name in singletons:
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    monkeypatch.setenv("PLAYGROUND_TARGET", "cuda")
    gc.collect()
    yield gpu
    # Whatever is left must not be waited for, or freed through the real driver.
    driver.context().broken_by = "CUDA_ERROR_LAUNCH_FAILED"
    deferred.take_error()
