import pytest

from playground.backends.nvidia.driver import device


def _launcher(capability, target):
    from tests.ptx.triton.launcher import Launcher

    if target == "cuda":
        chip = device.current().chip
        # PTX for sm_80 runs on every later chip, but that for sm_90a or sm_100a on no other.
        if chip.capability < capability or 90 <= capability != chip.capability:
            pytest.skip(f"this {chip.name} cannot run Triton's PTX for sm_{capability}")
    return Launcher(capability, target)


@pytest.fixture(params=["ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    return request.param


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def launch(request, where):
    """Launches a Triton kernel for each chip, in the simulator and on the GPU."""
    return _launcher(request.param, where)


@pytest.fixture
def hopper(where):
    """The same, for what only sm_90 has."""
    return _launcher(90, where)


@pytest.fixture
def blackwell(where):
    """The same, for sm_100 and its tensor memory."""
    return _launcher(100, where)


@pytest.fixture
def small_blackwell(where):
    """The same, for sm_120."""
    return _launcher(120, where)


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def simulate(request):
    """The same, for mistakes, which a GPU would not report."""
    return _launcher(request.param, "ptx")


@pytest.fixture(params=[89, 90], ids="sm_{}".format)
def with_fp8(request, where):
    """The same, for the chips that have 8-bit floats."""
    return _launcher(request.param, where)
