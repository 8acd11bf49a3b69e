import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
RUNNER = runpy.run_path(ROOT / "benchmarks" / "run.py")

# gpu_saxpy.py on a host that has nothing but the compiler's own needs, with a fake for its GPU.
BARE = """
import runpy, sys
import numpy as np
for name in "matplotlib PIL IPython tqdm cloudpickle platformdirs numba torch triton".split():
    sys.modules[name] = None
from cuda.bindings import driver
from playground.backends.nvidia.driver import cuda_api
from tests.backends.nvidia.fake_driver import FakeDriver

gpu = FakeDriver()
cuda_api.function_address = gpu.function_address
for name in dir(gpu):
    if name.startswith("cu"):
        setattr(driver, name, gpu.entry(name))

def saxpy(launch):
    gpu.clock += 1
    launch.tensor(3, np.float32)[:] += 2 * launch.tensor(1, np.float32)

gpu.behaviour = saxpy
sys.path.insert(0, "benchmarks")
sys.argv[1:] = ["--smoke"]
runpy.run_path("benchmarks/gpu_saxpy.py", run_name="__main__")
"""


def test_the_gpu_half_needs_no_extras_and_names_missing_peers():
    pytest.importorskip("cuda")
    environment = {k: v for k, v in os.environ.items() if k != "PLAYGROUND_CACHE_DIR"}
    command = [sys.executable, "-c", BARE]
    table = subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()
    assert table[2].startswith("| `saxpy` over 2^27 floats | 1 ms")
    assert len(table) == 5 and all("not installed" in row for row in table[2:])


def test_the_runner_says_when_there_is_no_gpu(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, ROOT / "benchmarks" / "run.py", "gpu_saxpy.py", "--smoke"]
    table = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert table.startswith("## saxpy on a GPU") and "| Not measured | it needs a GPU" in table


def test_every_file_is_in_one_half():
    discover = RUNNER["discover"]
    cpu, gpu = ({path.stem for path in discover([half])} for half in ("cpu", "gpu"))
    assert {"cpu", "tiles"} <= cpu and "gpu_saxpy" in gpu and not cpu & gpu
    assert [path.name for path in discover(["cpu.py", "tiles"])] == ["cpu.py", "tiles.py"]
    with pytest.raises(SystemExit, match="no benchmark called 'tile'"):
        discover(["tile"])


def test_a_table_replaces_only_its_own_in_the_page():
    path, with_table = ROOT / "benchmarks" / "cpu.py", RUNNER["with_table"]
    page = with_table("# Page\n", path, "| old |\n") + "\nProse.\n\n| other |\n"
    assert with_table(page, path, "| \\1 |\n") == page.replace("old", "\\1")


def test_the_ladder_is_read_from_its_lesson(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    ladder = runpy.run_path(ROOT / "benchmarks" / "gpu_ladder.py")["read_ladder"](tmp_path)
    launches = ladder(17, 5, target="sim")
    assert len(launches) == 5 and list(launches)[-1] == "pipelined"
    a, b, c = (np.ones(shape, np.float32) for shape in [(17, 3), (3, 5), (17, 5)])
    launches["shared"](a, b, c)
    assert (c == 3).all()


def test_loading_ptx_is_measured_with_its_parsing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    load = runpy.run_path(ROOT / "benchmarks" / "ptx.py")["load_afresh"]
    text = ".version 8.0 .target sm_80 .address_size 64 .entry k() { ret; }"
    assert load(text)._loaded.module is not load(text)._loaded.module
