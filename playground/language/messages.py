"""What the host keeps of each `print` or `to_file` in a kernel, whose threads log only raw bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from playground.dtypes import DType

Kind = Literal["print", "assert", "elements", "snapshot", "view"]


@dataclass(frozen=True)
class Field:
    """The place of one run-time number in a message."""

    dtype: DType
    spec: str = ""

    def render(self, bits: int) -> str:
        value = np.array(bits, np.uint64).astype(f"u{self.dtype.itemsize}").view(self.dtype.numpy)
        return format(value.item(), self.spec) if self.spec else str(value[()])


@dataclass(frozen=True)
class Message:
    """What the host needs to turn one logged call into text or a file.

    For "print" and "assert" the parts are the text. Otherwise they are a name and one field.
    """

    kind: Kind
    parts: tuple[str | Field, ...]
