"""Builds kept on disk: one file each, named by a hash of all that went into it.

A file is gzipped JSON, so it holds no pickle, and gzip's checksum exposes any damage. Whatever goes
wrong here is a miss, since the kernel can always be compiled again.
"""

from __future__ import annotations

import contextlib
import functools
import gzip
import hashlib
import json
import os
import tempfile
import zlib
from importlib import util
from pathlib import Path

from playground.backends.build import Build
from playground.backends.compiler import Request
from playground.version import __version__

FORMAT = 2
MAX_BYTES = 256 * 2**20
# Measuring the cache means listing it, so that is done once in this many bytes written.
_TRIM_EVERY = MAX_BYTES // 64
_since_trim = _TRIM_EVERY


def directory() -> Path:
    if chosen := os.environ.get("PLAYGROUND_CACHE_DIR"):
        return Path(chosen)
    import platformdirs  # Only here, so that the benchmarks run on a host that lacks it.

    return platformdirs.user_cache_path("kernel-playground")


@functools.cache
def _compiler_identity() -> str:
    """Our version, our code (an editable install changes without a new version), and MLIR's."""
    digest = hashlib.sha256(f"{FORMAT} {__version__}".encode())
    package = Path(__file__).parents[1]
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.mlir")]):
        digest.update(path.read_bytes())
    spec = util.find_spec("mlir._mlir_libs")
    assert spec and spec.origin
    for library in sorted(Path(spec.origin).parent.glob("lib*")):
        status = library.stat()
        digest.update(f"{library.name} {status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


def key_of(request: Request) -> str:
    """The traced IR already reflects the source, the helpers and every captured value."""
    parts = json.dumps([_compiler_identity(), request.text, repr((request.pipeline, request.plan))])
    return hashlib.sha256(parts.encode()).hexdigest()


def _path(key: str) -> Path:
    return directory() / f"{key}.build.gz"


def load(key: str) -> Build | None:
    try:
        data = json.loads(gzip.decompress(_path(key).read_bytes()))
        found = Build.from_json(data["build"]) if data["key"] == key else None
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(key))  # Trimming removes the least recently used first.
    return found


def write_atomically(path: Path, data: bytes) -> None:
    """Another process sees all of the file or none of it. Only its owner can enter a new folder."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    handle, draft = tempfile.mkstemp(".build.tmp", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def store(key: str, build: Build) -> None:
    global _since_trim
    text = json.dumps({"format": FORMAT, "key": key, "build": build.to_json()})
    packed = gzip.compress(text.encode(), compresslevel=1)
    with contextlib.suppress(OSError):
        write_atomically(_path(key), packed)
        _since_trim += len(packed)
        if _since_trim >= _TRIM_EVERY:
            _since_trim = 0
            _trim()


def _trim() -> None:
    entries = []
    for path in directory().glob("*.build.*"):
        with contextlib.suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    room = MAX_BYTES - _TRIM_EVERY
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
