"""Reads the log that oneDNN prints with ONEDNN_VERBOSE=1, sums it up, and replays its records."""

from playground import assets as _assets
from playground.verbose.attributes import Attributes, Dropout, FpMath, Quantization
from playground.verbose.descriptors import Flags, MemoryDescriptor
from playground.verbose.entry import Entry
from playground.verbose.log import Log, parse, read
from playground.verbose.post_ops import Binary, Depthwise, Eltwise, PReLU, Sum, UnknownPostOp
from playground.verbose.reader import Skipped, stream
from playground.verbose.recording import record
from playground.verbose.refusals import LogError, ReplayError
from playground.verbose.replays.result import Replay, replay
from playground.verbose.reproducers import benchdnn
from playground.verbose.totals import Breakdown, Row, breakdown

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
