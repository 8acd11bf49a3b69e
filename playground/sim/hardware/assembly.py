"""Parses inline PTX, which is the only way to give `wgmma.mma_async` its A in registers."""

from __future__ import annotations

import re

from playground.sim.hardware.shapes import Wgmma, wgmma_flags

_STATEMENT = re.compile(
    r"wgmma\.mma_async\.sync\.aligned\.m64n(\d+)k(\d+)((?:\.\w+)+)\s*"
    r"\{([^{}]*)\}\s*,\s*(\{[^{}]*\}|\$\d+)\s*,\s*(\$\d+)((?:\s*,\s*-?\d+)+)"
)


def ties(constraints: str) -> list[int | None]:
    """For each output, the operand that starts out in its register."""
    items = [item.strip() for item in constraints.split(",")]
    inputs = [item for item in items if not item.startswith(("=", "~"))]
    tied = {int(item): number for number, item in enumerate(inputs) if item.isdigit()}
    return [tied.get(number) for number in range(sum(item.startswith("=") for item in items))]


def parse(text: str, tied: list[int | None], operands: int) -> list[Wgmma]:
    """Raises a ValueError that says what is wrong."""
    statements = [
        _statement(each.strip(), tied, operands) for each in text.split(";") if each.strip()
    ]
    defined = {number for number, operand in enumerate(tied) if operand is not None}
    for statement in statements:
        if statement.accumulates and not defined.issuperset(statement.d):
            raise ValueError("it adds to accumulators that are tied to no input")
        defined.update(statement.d)
    if len(defined) < len(tied):
        raise ValueError("it has outputs that nothing writes")
    return statements


def _statement(text: str, tied: list[int | None], operands: int) -> Wgmma:
    match = _STATEMENT.fullmatch(text)
    if match is None:
        shown = text if len(text) < 60 else text[:57] + "..."
        raise ValueError(f"it does not understand `{shown}`")
    n, k = int(match[1]), int(match[2])
    types = [word for word in match[3].split(".") if word not in ("", "satfinite")]
    # LLVM numbers the outputs first, and then every input.
    d, a, b = ([int(x) for x in re.findall(r"\$(\d+)", part)] for part in match.group(4, 5, 6))
    a, b = ([number - len(tied) for number in part] for part in (a, b))
    if any(x >= len(tied) for x in d) or any(x in tied or not 0 <= x < operands for x in a + b):
        raise ValueError("the accumulators must be outputs, and A and B inputs that are not tied")
    in_registers = match[5].startswith("{")
    if len(types) != 3 or len(a) != (4 if in_registers else 1):
        raise ValueError("a wgmma names three types, and A is one descriptor or four registers")

    names = {"scale-d": (0, 1)} | wgmma_flags(types, in_registers)
    numbers = [int(x) for x in match[7].split(",")[1:]]
    if len(numbers) != len(names):
        raise ValueError(f"this form of wgmma ends with {', '.join(names)}")
    flags = dict(zip(names, numbers, strict=True))
    for name, number in flags.items():
        if number not in names[name]:
            raise ValueError(f"{name} cannot be {number}")
    return Wgmma(
        n=n,
        k=k,
        types=types,
        d=d,
        a=a,
        b=b[0],
        accumulates=flags["scale-d"] == 1,
        negates=flags.get("scale-a") != flags.get("scale-b"),
        transposed=[flags.get(f"trans-{name}") == 1 for name in "ab"],
        saturates="satfinite" in match[3],
    )
