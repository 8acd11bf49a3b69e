import dataclasses
import inspect
from importlib import metadata

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia import assembler

X = np.zeros(4, np.float32)


@pg.kernel
def shuffle_about(x):
    private, common = pg.registers(64), pg.shared(256)
    for k in pg.static_range(64):
        private[k] = x[k]
    common[pg.thread_id()] = private[int(x[0])]
    pg.barrier()
    x[1] = common[3]


@pytest.mark.parametrize("chip", ["sm_75", "sm_90a", "sm_120"])
def test_resources(chip):
    resources = shuffle_about.compile(X, target=chip).resources
    assert 0 < resources.registers <= 255
    assert (resources.stack_bytes, resources.shared_bytes, resources.barriers) == (256, 1024, 1)
    assert (resources.spill_stores, resources.spill_loads) == (0, 0)


def test_spills_are_counted():
    @pg.kernel(checked=False)
    def hoard(x):
        kept = pg.registers(300)
        for k in pg.static_range(300):
            kept[k] = x[k]
        pg.barrier()
        for k in pg.static_range(300):
            x[299 - k] = kept[k]

    resources = hoard.compile(X, target="sm_80").resources
    assert resources.spill_stores > 0 and resources.spill_loads > 0


def test_shared_memory_that_the_launch_sizes():
    @pg.kernel
    def sized(x, n):
        x[0] = pg.shared(n)[0]

    resources = sized.compile(X, 5, target="sm_80").resources
    assert (resources.shared_bytes, resources.shared_set_at_launch) == (0, True)


def test_sass_names_its_source_lines():
    sass = shuffle_about.compile(X, target="sm_80").sass
    lines, first = inspect.getsourcelines(shuffle_about.__wrapped__)
    barrier_line = first + lines.index("    pg.barrier()\n")
    last_comment = sass.partition("BAR.SYNC")[0].rpartition("//## ")[2]
    assert last_comment.startswith(f'File "shuffle_about", line {barrier_line}\n')


def test_a_rejection_is_a_compile_error():
    build = shuffle_about.compile(X, target="sm_80")._build
    broken = dataclasses.replace(build, code=build.code.replace(b"st.global", b"st.globe"))
    with pytest.raises(pg.CompileError, match=r"rejects the kernel for sm_80: PTX line \d+.*globe"):
        assembler.assemble(broken, "sm_80")
    with pytest.raises(pg.CompileError, match="does not know sm_30"):
        assembler.assemble(build, "sm_30")


def test_missing_wheels_name_the_extra(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    assert assembler.problem() is None
    assembler._find.cache_clear()
    monkeypatch.setattr(metadata, "files", absent)
    monkeypatch.setenv("PATH", "")
    assert assembler.problem() == "nvidia-cuda-nvcc-cu12 and nvidia-cuda-nvdisasm are not installed"
    with pytest.raises(pg.Error, match=r"kernel-playground\[sass\]"):
        _ = shuffle_about.compile(X, target="sm_80").sass


def test_a_name_does_not_choose_the_target():
    @pg.kernel
    def wgmma(wgmma_input):
        wgmma_input[0] = 1

    assert ".target sm_90\n" in wgmma.compile(X, target="sm_90").ptx


def test_a_toolkit_stands_in_for_the_wheels(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    tools = [assembler._require(*each) for each in (assembler._ASSEMBLER, assembler._DISASSEMBLER)]
    assembler._find.cache_clear()
    monkeypatch.setattr(metadata, "files", absent)
    monkeypatch.setenv("PATH", ":".join(str(tool.parent) for tool in tools))
    assert "EF_CUDA_SM86" in shuffle_about.compile(X, target="sm_86").sass
