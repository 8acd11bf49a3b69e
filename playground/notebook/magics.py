"""What `%load_ext playground` adds to IPython: `pg`, `%%kernel`, and a check after every cell."""

from __future__ import annotations

from typing import Any

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import (
    Magics,
    cell_magic,
    magics_class,
    no_var_expand,
    output_can_be_silenced,
)

import playground as pg
from playground.notebook import cell, flags, lifetimes
from playground.notebook.bench_magic import BenchMagics
from playground.runtime import pending, worker


@magics_class
class PlaygroundMagics(Magics):
    shell: InteractiveShell
    _blank_lines = 0

    @no_var_expand
    @output_can_be_silenced
    @cell_magic
    def kernel(self, line: str, body: str) -> Any:
        """Make each undecorated top-level def a kernel. `%%kernel --help` lists the flags."""
        __tracebackhide__ = True
        chosen = flags.parse(line)
        if chosen.help:
            return print(flags.HELP, end="")
        # Comments stand in for the lines above the body, so that line numbers are the cell's own.
        above = "#\n" * self._blank_lines + "# %%kernel\n"
        return cell.run(self.shell, self.shell.transform_cell(above + body), chosen)

    def before_cell(self, info: ExecutionInfo) -> None:
        lifetimes.begin_cell(info.cell_id)
        text = info.raw_cell or ""
        self._blank_lines = text.removesuffix(text.lstrip()).count("\n")

    def after_cell(self, result: ExecutionResult | None) -> None:
        """Launches on device arrays do not wait. Their prints and errors belong to this cell."""
        try:
            pending.synchronize()
        except (pg.Error, KeyboardInterrupt) as error:
            self.shell.showtraceback(exception_only=True)
            self.shell.last_execution_succeeded = False
            if result is not None and result.success:  # This is what stops Run All.
                result.error_in_exec = error


def _allow_empty_help(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic with no body, which is how people ask for help."""
    words = "".join(lines).split()
    return (
        ["%%kernel --help\n", "\n"]
        if words in (["%%kernel", "--help"], ["%%kernel", "-h"])
        else lines
    )


def register(shell: InteractiveShell) -> None:
    # One worker for the current target, and one for the GPU's pipeline beside it.
    worker.warm_up(2)
    shell.push({"pg": pg})
    if (
        "PlaygroundMagics" in shell.magics_manager.registry
    ):  # %reload_ext must not double the hooks.
        return
    magics = PlaygroundMagics(shell)
    shell.register_magics(magics, BenchMagics)
    shell.input_transformers_cleanup.append(_allow_empty_help)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
