"""Threads that work together must give what plain Python gives, and their mistakes be found."""

import numpy as np
import pytest

import playground as pg
from tests.fuzz import kit, threads
from tests.fuzz.threads_in_python import Machine


def assert_fails(kind, launch, arrays):
    with pytest.raises(pg.KernelError) as caught:
        launch(**arrays)
    assert caught.value.kind == kind


@pytest.mark.parametrize("seed", kit.seeds(20))
def test_targets_agree_with_python(tmp_path, seed):
    program = threads.draw(seed)
    print(program.source, program.grid, program.block, program.mistake)
    expected = program.inputs()
    machine = Machine(program.source, program.grid, program.block, expected)
    kernel = pg.kernel(kit.define(program.source, tmp_path, pg=pg))

    def launch(target):
        return kernel.on(target)[program.grid, program.block]

    if machine.reads_an_absent_lane:
        for target in ["cpu", *kit.simulators(seed)]:
            assert_fails("barrier", launch(target), program.inputs())
    elif program.mistake and machine.has_a_race():
        # Not on ptx, since the optimiser may answer a racing load from the thread's own store.
        assert_fails("race", launch("sim"), program.inputs())
    else:
        for target in kit.targets(seed):
            arrays = program.inputs()
            launch(target)(**arrays)
            for name, array in arrays.items():
                np.testing.assert_array_equal(array, expected[name], f"{name} on {target}")
