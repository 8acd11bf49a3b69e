"""MLIR's own passes, as `mlir-opt` names them: `cse`, or `affine-loop-unroll{unroll-factor=2}`."""

from __future__ import annotations

import functools
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from mlir import ir
from mlir.passmanager import PassManager

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Refusal

# The bindings have no call that lists passes. This is `mlir::printRegisteredPasses()`, whose output
# LLVM holds back until the process ends.
_LIST = "import ctypes, sys, mlir.ir; ctypes.CDLL(sys.argv[1])._ZN4mlir21printRegisteredPassesEv()"


@functools.cache
def summaries() -> dict[str, str]:
    """MLIR's one-line summary of each pass. It is empty if this build cannot list its passes."""
    libraries = Path(ir.__file__).parent.glob("_mlir_libs/libMLIRPythonCAPI*")
    done = subprocess.run(
        [sys.executable, "-c", _LIST, *libraries], capture_output=True, text=True, check=False
    )
    return dict(re.findall(r"^  --([\w-]+) +- +(.*)", done.stdout, re.MULTILINE))


def head_of(text: str) -> str:
    """The first pass's name, without its options or the ops that it is nested in."""
    found = re.match(r"(?:[\w.]+\()*([^{(),]*)", text)
    return found[1].strip() if found else text


def exists(text: str) -> bool:
    """Whether MLIR has the first pass that `text` names."""
    try:
        PassManager.parse(f"any({head_of(text)})")
    except ValueError as error:
        return "does not refer to a registered pass" not in str(error)
    return bool(head_of(text))


@dataclass(frozen=True)
class Registered(Pass):
    """One of MLIR's passes. If it does not run on modules, it is run on each op that it takes."""

    text: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return head_of(self.text)

    @property
    def about(self) -> str:
        summary = summaries().get(self.name, "").rstrip(".")
        origin = f"This is MLIR's own pass, run as `{self.text}`."
        return f"{summary}. {origin}" if summary else origin

    @property
    def source(self) -> str:
        return f"https://mlir.llvm.org/docs/Passes/#-{self.name}"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        try:
            PassManager.parse(f"builtin.module({self.text})").run(module.operation)
            return None
        except ValueError as error:
            restricted = re.search(r"restricted to '([\w.]+)'", str(error))
            if not restricted:
                raise Refusal(
                    f"MLIR does not accept `{self.text}`: {str(error).splitlines()[0]}",
                    "write options in braces, as in affine-loop-unroll{unroll-factor=2}",
                ) from None
            anchors = [restricted[1]]
        except edit.MLIRError as error:
            if "unable to schedule pass" not in str(error):
                raise
            anchors = ["func.func", "gpu.func", "llvm.func"]  # It is made for any function.
        ops = edit.find(module.operation, anchors)
        for op in ops:
            PassManager.parse(f"{edit.name(op)}({self.text})").run(op.operation)
        return None if ops else f"it runs on {anchors[0]}, and this IR has none"
