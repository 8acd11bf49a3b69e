"""Reads the body of a function: its statements, labels and declarations, in nested scopes."""

from __future__ import annotations

from playground import limits
from playground.ptx import declarations, expressions, syntax
from playground.ptx.declarations import Scope
from playground.ptx.syntax import Function, Integer, Label, Operand, Place, Register, Statement
from playground.ptx.tokens import END, Tokens, is_word

_COMPONENTS = {name: index % 4 for index, name in enumerate("xyzwrgba")}


class BodyReader:
    def __init__(self, tokens: Tokens, function: Function, scope: Scope) -> None:
        self._tokens, self._function, self._scope = tokens, function, scope
        self._body: list[Statement | Label] = []
        self._places: tuple[Place, ...] = ()
        self._chains: dict[Place, tuple[Place, ...]] = {}  # What each place was last inlined into.
        self._frame_bytes = 0
        # A label can be used before its line, so uses wait here for the end of their scope.
        # Each has the label's name, the operands that it is among, its index there, and its line.
        self._jumps: list[tuple[str, list[Operand], int, int]] = []

    def read(self) -> list[Statement | Label]:
        self._block()
        for name, _, _, line in self._jumps:
            message = f"there is no label `{name}` in reach of this line"
            raise self._tokens.module.error(line, message, "define it in this or an outer scope")
        return self._body

    def _block(self) -> None:
        tokens = self._tokens
        outer, frame_bytes, waiting = self._scope, self._frame_bytes, self._jumps
        tokens.expect("{")
        self._scope, self._jumps = Scope(outer), []
        with tokens.nested():
            while not tokens.accept("}"):
                self._item()
        for name, operands, index, line in self._jumps:
            if isinstance(found := self._scope.names.get(name), Label):
                operands[index] = found
            else:
                waiting.append((name, operands, index, line))
        self._scope, self._frame_bytes, self._jumps = outer, frame_bytes, waiting

    def _item(self) -> None:
        tokens = self._tokens
        if tokens.current == "{":
            self._block()
        elif tokens.accept(".loc"):
            self._location()
        elif tokens.accept(".pragma"):
            skip_pragma(tokens)
        elif tokens.current in declarations.SPACES:
            self._declaration()
        elif tokens.current == END:
            raise tokens.unexpected(f"the rest of {self._function.name} and its `}}`")
        elif not tokens.accept(";"):
            self._statement()

    def _location(self) -> None:
        tokens = self._tokens
        in_inline_asm = tokens.in_inline_asm
        place, calls = self._place(), tuple[Place, ...]()
        if tokens.accept(","):
            tokens.expect("function_name")
            tokens.take()
            declarations.read_offset(tokens)
            tokens.expect(",")
            tokens.expect("inlined_at")
            call = self._place()
            calls = self._chains.get(call, (call,))[-limits.PTX_NESTING :]
        # In an `asm`, the LLVM of Triton 3.9 adds one to the source line for each line of the text.
        if not in_inline_asm:
            self._places = self._chains[place] = (place, *calls)

    def _place(self) -> Place:
        return Place(*(expressions.count(self._tokens) for _ in Place._fields))

    def _declaration(self) -> None:
        tokens, function = self._tokens, self._function
        type_ = declarations.read_type(tokens)

        def declare() -> None:
            if type_.space == "reg":
                return declarations.read_registers(tokens, type_, self._scope)
            variable = declarations.read_variable(tokens, type_, self._scope)
            if variable.space not in ("local", "param"):
                return tokens.module.variables.append(variable)
            variable.frame_offset = self._frame_bytes + -self._frame_bytes % variable.alignment
            self._frame_bytes = variable.frame_offset + variable.size
            function.frame_bytes = max(function.frame_bytes, self._frame_bytes)

        tokens.separated(declare, ";")

    def _statement(self) -> None:
        tokens, guard = self._tokens, None
        if tokens.accept("@"):
            guard = self._predicate(negated=tokens.accept("!"))
        name, line = tokens.word("an instruction"), tokens.previous_line
        if guard is None and tokens.accept(":"):
            return self._label(name)
        while tokens.current.startswith("."):
            name += tokens.take()
        if len(self._body) >= limits.PTX_INSTRUCTIONS:
            most = limits.PTX_INSTRUCTIONS
            message = f"{self._function.name} has more than {most:,} instructions"
            raise tokens.error(message, "unroll less, or split it into several kernels")
        opcode, *modifiers = name.split(".")
        if opcode == "bra":
            operands = self._labels()
        else:
            operands = tokens.separated(lambda: self._operand(opcode == "call"), ";")
        self._body.append(Statement(opcode, tuple(modifiers), operands, guard, line, self._places))

    def _labels(self) -> list[Operand]:
        tokens = self._tokens
        names = tokens.separated(lambda: tokens.word("a label"), ";")
        labels: list[Operand] = [Label(name) for name in names]
        self._jumps += [(name, labels, k, tokens.previous_line) for k, name in enumerate(names)]
        return labels

    def _label(self, name: str) -> None:
        tokens, label = self._tokens, Label(name)
        self._scope.declare(tokens, name, label)
        if tokens.accept(".branchtargets"):
            label.targets = self._labels()
        elif tokens.accept(".calltargets"):
            label.targets = tokens.separated(self._named, ";")
        elif tokens.accept(".callprototype"):
            label.is_prototype = True
            declarations.read_parameters(tokens, Scope())
            tokens.expect("_")
            declarations.read_parameters(tokens, Scope())
            tokens.accept(".noreturn")
            tokens.expect(";")
        else:
            self._body.append(label)

    def _predicate(self, negated: bool) -> Register | syntax.Not:
        register = self._named()
        if not isinstance(register, Register) or register.type != "pred":
            raise self._tokens.error("this needs a predicate register")
        return syntax.Not(register) if negated else register

    def _operand(self, in_call: bool) -> Operand:
        tokens = self._tokens
        if tokens.accept("["):
            return self._address()
        if in_call and tokens.accept("("):
            return syntax.Arguments(tuple(tokens.separated(self._scalar, ")")))
        operand = self._vector() if tokens.accept("{") else self._scalar()
        return syntax.Pair(operand, self._scalar()) if tokens.accept("|") else operand

    def _vector(self) -> syntax.Vector:
        return syntax.Vector(tuple(self._tokens.separated(self._scalar, "}")))

    def _scalar(self) -> Operand:
        tokens = self._tokens
        if expressions.starts_constant(tokens.current):
            return expressions.constant(tokens)
        if tokens.accept("!"):
            return self._predicate(negated=True)
        return syntax.Sink() if tokens.accept("_") else self._named()

    def _named(self) -> Operand:
        tokens = self._tokens
        name = tokens.word("an operand")
        named = self._scope.find(name)
        if isinstance(named, syntax.Variable | Function):
            return syntax.Symbol(named, declarations.read_offset(tokens))
        if named is not None:
            return named
        whole, _, part = name.partition(".")
        vector = self._scope.find(whole)
        if isinstance(vector, syntax.Vector) and _COMPONENTS.get(part, 4) < len(vector.items):
            return vector.items[_COMPONENTS[part]]
        if vector is None and name.startswith("%"):
            return syntax.Special(name[1:])
        raise tokens.error(f"`{name}` has not been declared", "declare it before this line")

    def _address(self) -> syntax.Address:
        tokens, coordinates = self._tokens, None
        base = self._named() if is_word(tokens.current) else Integer(expressions.integer(tokens))
        if not isinstance(base, Register | syntax.Symbol | Integer):
            raise tokens.error("an address must be a declared register, a variable or a number")
        offset = declarations.read_offset(tokens)
        if tokens.accept(","):
            vector = self._vector() if tokens.accept("{") else self._scalar()
            coordinates = vector.items if isinstance(vector, syntax.Vector) else (vector,)
        tokens.expect("]")
        return syntax.Address(base, offset, coordinates)


def skip_pragma(tokens: Tokens) -> None:
    """A pragma only steers the assembler."""
    tokens.separated(lambda: read_string(tokens), ";")


def read_string(tokens: Tokens) -> str:
    if not tokens.current.startswith('"'):
        raise tokens.unexpected("text in double quotes")
    return tokens.take()[1:-1]
