"""`%kernel_bench`: `pg.bench` in one line, with each call written as it would be run."""

from __future__ import annotations

import ast
import inspect
import re
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import (
    Magics,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from playground.errors import Error, LaunchError
from playground.notebook import semicolon

if TYPE_CHECKING:
    from playground.bench.benchmark import Benchmark
    from playground.bench.candidates import Candidate
    from playground.bench.estimate.results import Estimate

_GPU_FLAG = re.compile(r"""\s*--gpu[= ]\s*("[^"]*"|'[^']*'|(?:RTX )?\S+)""")
_USAGE = "write %kernel_bench k[blocks, threads](x, y), and after commas any baselines and settings"


@magics_class
class BenchMagics(Magics):
    shell: InteractiveShell

    @no_var_expand
    @needs_local_scope
    @line_magic
    def kernel_bench(self, line: str, local_ns: dict[str, object]) -> Benchmark | Estimate | None:
        """Time a launch or any expression, beside any others that follow it.

            %kernel_bench matmul[grid, block](a, b, c), a @ b, reference=a @ b, seconds=1

        The keywords are those of `pg.bench`. With --gpu NAME first, one call is estimated instead:

            %kernel_bench --gpu A100 matmul[grid, block](a, b, c)
        """
        __tracebackhide__ = True
        if line.strip() in ("--help", "-h"):
            print(inspect.getdoc(BenchMagics.kernel_bench))
            return None
        try:
            result = _run(line, self.shell.user_global_ns | local_ns)
        except Error as error:
            error.drop_frames()
            raise
        return None if semicolon.hides_value(line) else result


def _run(line: str, namespace: dict[str, object]) -> Benchmark | Estimate:
    from playground.bench import bench
    from playground.bench.estimate import estimate

    __tracebackhide__ = True
    if flag := _GPU_FLAG.match(line):
        line = line[flag.end() :]
    try:
        whole = ast.parse(f"bench({line.rstrip().removesuffix(';')}\n)", mode="eval").body
    except SyntaxError as error:
        message = f"%kernel_bench: this is not valid Python ({error.msg})"
        raise LaunchError(message, _USAGE) from None
    if not (isinstance(whole, ast.Call) and isinstance(whole.func, ast.Name) and whole.args):
        raise LaunchError("%kernel_bench has nothing to time", _USAGE)
    if flag:
        if len(whole.args) > 1 or whole.keywords:
            raise LaunchError("--gpu estimates one call", "leave out the baselines and settings")
        call = _candidate(whole.args[0], namespace)
        return estimate(call.subject, *call.args, gpu=flag[1].strip("\"'"), **call.kwargs)
    known = ["baselines", *bench.SETTING_NAMES]
    for keyword in whole.keywords:
        if keyword.arg not in known:
            raise LaunchError(f"`{keyword.arg}` is not a setting", f"use one of {', '.join(known)}")
    settings = {str(each.arg): _evaluate(each.value, namespace) for each in whole.keywords}
    subject, *others = (_candidate(node, namespace) for node in whole.args)
    for node, each in zip(whole.args[1:], others, strict=True):
        each.name, each.role = ast.unparse(node), "baseline"
    others += bench.baselines_for(subject, settings.pop("baselines", None))
    return bench.compare(subject, others, settings)


def _evaluate(node: ast.expr | str, namespace: dict[str, object]) -> Any:
    __tracebackhide__ = True
    return eval(node if isinstance(node, str) else ast.unparse(node), namespace)


def _candidate(node: ast.expr, namespace: dict[str, object]) -> Candidate:
    """What to time for one expression. A call's arguments are evaluated once, and not timed."""
    from playground.bench.candidates import Candidate, name_of

    __tracebackhide__ = True
    text = ast.unparse(node)
    if not isinstance(node, ast.Call):
        is_uncalled = isinstance(node, ast.Name | ast.Subscript | ast.Attribute)
        if is_uncalled and callable(_evaluate(node, namespace)):
            raise LaunchError(f"{text} is not called, so there is nothing to time", _USAGE)
        return Candidate(text, _evaluate(f"lambda: ({text})", namespace))
    gather = ast.parse("lambda *args, **kwargs: (args, kwargs)", mode="eval").body
    subject = _evaluate(node.func, namespace)
    args, kwargs = _evaluate(ast.Call(gather, node.args, node.keywords), namespace)
    return Candidate(name_of(subject), subject, args, kwargs)
