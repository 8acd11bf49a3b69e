"""What `%load_ext playground` adds to IPython: `pg`, the magics, and a check after every cell."""

from __future__ import annotations

from types import ModuleType

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import (
    Magics,
    cell_magic,
    line_magic,
    magics_class,
    no_var_expand,
)
from IPython.display import display

from playground.backends import deferred
from playground.errors import CompileError, Error
from playground.notebook import cell, flags, launches, lifetimes, pass_lab, semicolon
from playground.notebook.bench_magic import BenchMagics
from playground.runtime import worker


@magics_class
class PlaygroundMagics(Magics):
    shell: InteractiveShell
    _blank_lines = 0  # At the top of the running cell. IPython removes them before a magic runs.

    @no_var_expand
    @cell_magic
    def kernel(self, line: str, body: str) -> object:
        """Make each undecorated top-level def a kernel. `%%kernel --help` lists the flags."""
        __tracebackhide__ = True
        chosen = flags.parse(line, pass_lab.stage_names(self.shell.user_ns))
        if chosen.help:
            print(flags.HELP, end="")
            return None
        # Comments stand in for the lines above the body, so that line numbers are the cell's own.
        above = "#\n" * self._blank_lines + "# %%kernel\n"
        code = self.shell.transform_cell(above + body)
        value = cell.run(self.shell, code, chosen)
        return None if semicolon.hides_value(code) else value

    @no_var_expand
    @cell_magic
    def mlir(self, line: str, body: str) -> None:
        """Run passes on the MLIR in the cell: `%%mlir PASS PASS...`. `%%mlir --help` lists them."""
        if line.strip() in ("--help", "-h"):
            print(pass_lab.help_text(), end="")
        else:
            pass_lab.run_mlir(line, "\n" * (self._blank_lines + 1) + body, self.shell.user_ns)

    @no_var_expand
    @line_magic
    def ir(self, line: str) -> None:
        """Open the explorer for a kernel as it was last launched: `%ir KERNEL [STAGE]`."""
        pass_lab.reopen(line, self.shell.user_ns)

    def before_cell(self, info: ExecutionInfo) -> None:
        lifetimes.begin_cell(info.cell_id)
        launches.watch()
        text = info.raw_cell or ""
        self._blank_lines = text.removesuffix(text.lstrip()).count("\n")

    def after_cell(self, result: ExecutionResult | None) -> None:
        """Wait for launches on device arrays, so that their prints and errors show in this cell."""
        _illustrate(result.error_in_exec if result else None)
        try:
            deferred.synchronize()
        except (Error, KeyboardInterrupt) as error:
            self.shell.showtraceback()
            _illustrate(error)
            self.shell.last_execution_succeeded = False
            if result is not None and result.success:  # This is what stops Run All.
                result.error_in_exec = error
        launches.stop_watching()
        cell.follow_launches()


def _illustrate(error: BaseException | None) -> None:
    """Show what a traceback cannot: the IR of a pass that failed, or the picture of a race."""
    if isinstance(error, CompileError) and error.attempt:
        display(error.attempt)
    elif isinstance(error, Error) and hasattr(error, "_repr_html_"):
        display({"text/html": error._repr_html_(), "text/plain": error.message}, raw=True)


def _allow_empty_help(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic with no body, which is how people ask for help."""
    match "".join(lines).split():
        case ["%%kernel" | "%%mlir" as magic, "--help" | "-h"]:
            return [f"{magic} --help\n", "\n"]
    return lines


def register(shell: InteractiveShell, package: ModuleType) -> None:
    """Add the magics and the hooks to `shell`, and name the package `pg` there."""
    # One worker for the current target, and one for the GPU's pipeline beside it.
    worker.warm_up(2)
    shell.push({"pg": package})
    if "PlaygroundMagics" in shell.magics_manager.registry:
        return  # %reload_ext must not add the hooks a second time.
    magics = PlaygroundMagics(shell)
    shell.register_magics(magics, BenchMagics)
    shell.input_transformers_cleanup.append(_allow_empty_help)
    shell.events.register("pre_run_cell", magics.before_cell)
    shell.events.register("post_run_cell", magics.after_cell)
