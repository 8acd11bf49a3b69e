"""Reads the log that oneDNN prints with ONEDNN_VERBOSE=1, sums it up, and replays its records."""

from playground import assets as _assets
from playground.onednn.attributes import Attributes, Dropout, FpMath, Quantization
from playground.onednn.breakdown import Breakdown, Row
from playground.onednn.descriptors import Flags, MemoryDescriptor
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError, ReplayError
from playground.onednn.log import Log, parse, read
from playground.onednn.post_ops import Binary, Depthwise, Eltwise, PReLU, Sum, UnknownPostOp
from playground.onednn.reader import Skipped, stream
from playground.onednn.recording import record
from playground.onednn.replays.replay import Replay, replay
from playground.onednn.reproducers import benchdnn
from playground.onednn.totals import breakdown

# A short log from PyTorch, to try things on.
SAMPLE = _assets.folder("notebooks") / "data" / "pytorch.log"

__all__ = [
    "SAMPLE",
    "Attributes",
    "Binary",
    "Breakdown",
    "Depthwise",
    "Dropout",
    "Eltwise",
    "Entry",
    "Flags",
    "FpMath",
    "Log",
    "LogError",
    "MemoryDescriptor",
    "PReLU",
    "Quantization",
    "Replay",
    "ReplayError",
    "Row",
    "Skipped",
    "Sum",
    "UnknownPostOp",
    "benchdnn",
    "breakdown",
    "parse",
    "read",
    "record",
    "replay",
    "stream",
]
