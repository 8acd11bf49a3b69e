"""Tunings and ceilings that are remembered between runs, as files in the results format.

They are kept beside the compile cache. A file that cannot be read or written counts as a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from playground.bench import formats
from playground.bench.results import Timing
from playground.errors import Error
from playground.runtime import disk_cache


def _path(kind: str, key: Sequence[object]) -> Path:
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return disk_cache.directory() / kind / f"{digest[:32]}.json"


def load(kind: str, key: Sequence[object]) -> list[Timing]:
    return load_with_version(kind, key)[0]


def load_with_version(kind: str, key: Sequence[object]) -> tuple[list[Timing], int]:
    """The stored timings, and the version of the format in which they were stored."""
    with contextlib.suppress(Error, OSError, KeyError, TypeError, ValueError):
        contents = formats.from_json(_path(kind, key).read_text("utf-8"))
        return [formats.timing_of(record) for record in contents.records], contents.version
    return [], formats.VERSION


def store(kind: str, key: Sequence[object], timings: Sequence[Timing]) -> None:
    text = formats.to_json(formats.Contents(kind, [formats.record_of(each) for each in timings]))
    with contextlib.suppress(OSError):
        disk_cache.write_atomically(_path(kind, key), text.encode())
