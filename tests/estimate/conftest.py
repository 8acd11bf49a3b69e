import pytest

from playground.backends.nvidia import assembler


@pytest.fixture(autouse=True)
def has_assembler():
    if problem := assembler.problem():
        pytest.skip(problem)
