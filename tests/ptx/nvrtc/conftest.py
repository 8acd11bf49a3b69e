import pytest

import playground as pg


@pytest.fixture(autouse=True, params=["ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    """Each test runs in the simulator, and on the GPU if there is one."""
    with pg.use(request.param):
        yield request.param
