import numpy as np
import pytest

import playground as pg


def error_of(kind, launch, *args):
    with pytest.raises(pg.KernelError) as caught:
        launch(*args)
    assert caught.value.kind == kind, str(caught.value)
    assert len(str(caught.value).splitlines()) <= 10
    assert caught.value.fix
    return caught.value


def ints(n):
    return np.zeros(n, np.int32)


def only_sim(test):
    """For a mistake that the optimiser removes, or hides, on the way to PTX."""
    test.only_sim = True
    return test
