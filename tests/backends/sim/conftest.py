import pytest

import playground as pg


def pytest_generate_tests(metafunc):
    """A file that sets ALSO_ON_PTX has its tests run on both ways into the simulator."""
    both = hasattr(metafunc.module, "ALSO_ON_PTX") and not hasattr(metafunc.function, "only_sim")
    if both:
        metafunc.parametrize("simulator", ["sim", "ptx"], indirect=True)


@pytest.fixture(autouse=True)
def simulator(request, monkeypatch):
    monkeypatch.delenv("PLAYGROUND_MAX_STEPS", raising=False)
    with pg.use(getattr(request, "param", "sim")):
        yield pg.current_target()
