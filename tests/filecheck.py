"""Tests of IR in and IR out, as LLVM writes them for FileCheck, but run in this process.

def test_it_folds(check_pass):
    check_pass(Fold(), '''
        gpu.func @k(%x: i32) kernel {
          // CHECK-NOT: arith.addi
          ...
          gpu.return
        }
    ''')
"""

import contextlib
import io
import re
import textwrap
from dataclasses import dataclass

import pytest
from mlir import ir

from playground.ir.context import new_context, print_module
from playground.ir.pass_manager import Facts, Journal, Pass, run_passes


def filecheck(text, patterns):
    """Fail unless `text` matches the `CHECK:` lines of `patterns`. There must be at least one."""
    # Every test loads this file, and a GPU's machine need not have the package.
    from filecheck.finput import FInput
    from filecheck.matcher import Matcher
    from filecheck.options import Options
    from filecheck.parser import Parser, pattern_for_opts

    options, complaints = Options("patterns"), io.StringIO()
    parser = Parser(options, io.StringIO(patterns), *pattern_for_opts(options))
    with contextlib.redirect_stderr(complaints), contextlib.redirect_stdout(complaints):
        status = Matcher(options, FInput("output", text), parser).run()
    assert status == 0, f"{complaints.getvalue()}\nThe whole output:\n{text}"


@dataclass
class Outcome:
    """The IR after the last pass, that pass's note, and what the passes found."""

    text: str
    note: str
    facts: Facts


def run_on(passes, source, facts=None):
    """Run a pass, or a list of them. A bare `gpu.func` is first put in a `gpu.module`."""
    passes = [passes] if isinstance(passes, Pass) else passes
    source = textwrap.dedent(source)
    if not re.search(r"^\s*(gpu\.)?module\b", source, re.MULTILINE):
        source = (
            f"module attributes {{gpu.container_module}} {{ gpu.module @kernels {{{source}}} }}"
        )
    facts = facts or Facts(entry="k")
    with new_context(), ir.Location.unknown(), Journal().active():
        module = ir.Module.parse(source)
        stages = run_passes(module, passes, facts, lambda name: None)
        assert stages[-1].text == print_module(module), "a pass that changed it said `Unchanged`"
        return Outcome(
            module.operation.get_asm(use_name_loc_as_prefix=True), stages[-1].note, facts
        )


@pytest.fixture
def check_pass():
    """Runs passes on IR, and matches the result against the `// CHECK` lines in that IR."""

    def run(passes, source, facts=None):
        outcome = run_on(passes, source, facts)
        filecheck(outcome.text, source)
        return outcome

    return run


@pytest.fixture
def check():
    """Compiles a kernel, matches one stage against `CHECK` lines, and returns that stage."""

    def run(kernel, args, stage, patterns, target="sm_80"):
        found = next(s for s in kernel.compile(*args, target=target).stages if s.name == stage)
        filecheck(found.text, textwrap.dedent(patterns))
        return found

    return run
