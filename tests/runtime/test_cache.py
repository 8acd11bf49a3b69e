import dataclasses
import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import playground as pg
from playground.backends.compiler import Request
from playground.backends.cpu.codegen import CpuPipeline
from playground.backends.cpu.gangs import GangShape
from playground.runtime import builds, disk_cache, worker


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYGROUND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def built(monkeypatch):
    requests, real = [], worker.build_in_worker
    monkeypatch.setattr(worker, "build_in_worker", lambda r: requests.append(r) or real(r))
    return requests


def run(step=1, **options):
    """As a new process would: with nothing in memory."""

    @pg.kernel(**{"target": "cpu", **options})
    def bump(x):
        x[0] += step * 0.5

    builds._cached.cache_clear()
    x = np.zeros(1)
    bump[1, 1](x)
    return x[0] * 2


def test_the_key_covers_values_options_and_target(folder, built):
    variations = [{}, {"step": 2}, {"fma": False}, {"checked": False}, {"target": "sim"}]
    for _ in range(2):
        assert [run(**each) for each in variations] == [1, 2, 1, 1, 1]
    assert len(built) == len(variations)


def test_the_key_covers_the_compiler_and_the_processor(monkeypatch):
    pipeline = CpuPipeline(GangShape(16, "full"), checked=True)
    pipelines = pipeline, dataclasses.replace(pipeline, processor="another")
    keys = {disk_cache.key_of(Request("text", each)) for each in pipelines}
    monkeypatch.setattr(disk_cache, "_compiler_identity", lambda: "another")
    keys.add(disk_cache.key_of(Request("text", pipeline)))
    assert len(keys) == 3


def test_an_entry_is_versioned_json(folder):
    run()
    (entry,) = folder.iterdir()
    assert json.loads(gzip.decompress(entry.read_bytes()))["format"] == disk_cache.FORMAT


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
        lambda data: gzip.compress(b"[1, 2]"),
        lambda data: gzip.compress(b'{"key": "other", "build": {}}'),
    ],
)
def test_a_corrupt_entry_is_a_miss_and_is_mended(folder, built, damage):
    run()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (run(), run(), len(built)) == (1, 1, 2)


def test_a_cache_that_cannot_be_made_is_a_miss(folder):
    folder.write_text("a file is in the way")
    assert run() == 1


@pytest.mark.parametrize("step", ["fdopen", "replace"])
def test_a_full_disk_is_a_miss_and_leaves_nothing(folder, monkeypatch, step):
    def full(*args):
        raise OSError(28, "No space left on device")

    run(step=7)
    monkeypatch.setattr(os, step, full)
    assert run() == 1 and len(list(folder.iterdir())) == 1


def test_the_size_is_bounded_and_the_oldest_go_first(folder, built, monkeypatch):
    run()
    (first,) = folder.iterdir()
    (folder / "notes.txt").write_text("not ours")
    monkeypatch.setattr(disk_cache, "MAX_BYTES", int(2.5 * first.stat().st_size))
    monkeypatch.setattr(disk_cache, "_TRIM_EVERY", 1)
    for step in (2, 1, 3, 1, 4):
        run(step)
    assert len(built) == 4 and first.exists() and len(list(folder.iterdir())) == 3


def test_processes_share_it(folder, tmp_path):
    source = (
        "import numpy as np, playground as pg\n"
        "@pg.kernel(target='cpu')\n"
        "def fill(x, n: pg.Const[int]):\n"
        "    x[0] = n\n"
        "for n in range(4):\n"
        "    fill[1, 1](x := np.zeros(1), n)\n"
        "    assert x[0] == n\n"
    )
    for name in "ab":
        (tmp_path / f"{name}.py").write_text(source)
    processes = [subprocess.Popen([sys.executable, tmp_path / f"{name}.py"]) for name in "ab"]
    assert [each.wait() for each in processes] == [0, 0]
    assert len(list(folder.iterdir())) == 4


def test_a_build_with_a_users_pass_is_logged_as_compiled_and_is_not_stored(folder):
    class Idle(pg.Pass):
        def run(self, module):
            pass

    with pg.verbose.record() as log:
        run(passes=[Idle()])
    assert log.entries[0].operation == "create:cache_miss" and not folder.exists()
