"""What the ISA says that the integer instructions give, in plain Python, one thread at a time.

Each function takes the words of an instruction's name and the bits of its sources.
"""

import operator

from tests.ptx.arithmetic_forms import LOP3_TABLE, bits_of

LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ORDERS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "min": min,
    "max": max,
    "absdiff": lambda a, b: abs(a - b),
    "avrg": lambda a, b: (a + b + 1) // 2 if a + b >= 0 else (a + b) // 2,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def number(bits, type_):
    size = 2 ** bits_of(type_)
    return (bits + size // 2) % size - size // 2 if type_[0] == "s" else bits % size


def clamp(value, type_):
    size = 2 ** bits_of(type_)
    low = -size // 2 if type_[0] == "s" else 0
    return min(max(value, low), low + size - 1)


def _parts(bits, type_, count):
    return [number(bits >> k * bits_of(type_), type_) for k in range(count)]


def arithmetic(words, *sources):
    opcode, type_ = words[0], words[-1]
    a, b, c = (number(each, type_) for each in (*sources, 0, 0)[:3])
    if opcode in ("div", "rem"):
        if b == 0:
            return None
        quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        return quotient if opcode == "div" else a - quotient * b
    if opcode in ("abs", "neg", "sad"):
        return {"abs": abs(a), "neg": -a, "sad": abs(a - b) + c}[opcode]
    if opcode.endswith("24"):
        product = number(a, f"{type_[0]}24") * number(b, f"{type_[0]}24")
        result = number(product >> 16 if "hi" in words else product, type_) + c
    elif "wide" in words:
        result = a * b + sum(sources[2:])
    elif opcode in ("mul", "mad"):
        result = (a * b >> bits_of(type_) if "hi" in words else a * b) + c
    else:
        result = _BINARY[opcode](a, b)
    if "relu" in words:
        return max(result, 0)
    return clamp(result, type_) if "sat" in words else result


def with_carry(words, *sources):
    *sources, flag = sources
    opcode, type_, size = words[0], words[-1], 2 ** bits_of(words[-1])
    first, carry = sources[0], flag if opcode.endswith("c") else 0
    if opcode.startswith("mad"):
        product = number(sources[0], type_) * number(sources[1], type_)
        first = (product // size if "hi" in words else product) % size
    exact = first - sources[-1] - carry if opcode.startswith("sub") else first + sources[-1] + carry
    return exact, not 0 <= exact < size if "cc" in words else flag


def dot_product(words, a, b, c):
    count = int(words[0][2])
    left, right = _parts(a, f"{words[-2][0]}{32 // count}", count), _parts(b, f"{words[-1][0]}8", 4)
    return c + sum(map(operator.mul, left, right[2:] if "hi" in words else right))


def _limited(words, count):
    return min(count, 32) if "clamp" in words else count % 32


def _from_bits(bits):
    return sum(bit << k for k, bit in enumerate(bits))


def bitwise(words, a, b=0, c=0, e=0):
    opcode, type_ = words[0], words[-1]
    width, value = bits_of(type_), number(a, type_)
    modulus = 256 if width == 32 else 2**32  # For the start and length of a field, on an H100.
    match opcode:
        case "and" | "or" | "xor":
            return LOGIC[opcode](a, b)
        case "not" | "cnot":
            return ~a if opcode == "not" else a == 0
        case "shl" | "shr":
            return _BINARY[opcode](value, min(b, width))
        case "shf":
            both, by = b << 32 | a, _limited(words, c)
            return both << by >> 32 if "l" in words else both >> by
        case "popc" | "clz":
            return a.bit_count() if opcode == "popc" else width - a.bit_length()
        case "brev":
            return int(f"{a:0{width}b}"[::-1], 2)
        case "bfind":
            place = max(value, ~value).bit_length() - 1
            return width - 1 - place if "shiftamt" in words and place >= 0 else place
        case "fns":
            base, n = b % 32, number(c, "s32")
            places = [base] if n == 0 else range(base, 32) if n > 0 else range(base, -1, -1)
            found = [place for place in places if a >> place & 1][max(abs(n) - 1, 0) :]
            return found[0] if found else 0 if n == -(2**31) else -1
        case "bfe":
            start, length = b % modulus, c % modulus
            fill = type_[0] == "s" and length > 0 and a >> min(start + length, width) - 1 & 1
            inside = min(length, width - start)
            return _from_bits(a >> start + k & 1 if k < inside else fill for k in range(width))
        case "bfi":
            field = range(c % modulus, c % modulus + e % modulus)
            return _from_bits(
                (a >> k - field[0] if k in field else b >> k) & 1 for k in range(width)
            )
        case "szext":
            length = _limited(words, b)
            return number(a, f"{type_[0]}{length}") if length else 0
        case "bmsk":
            return 2 ** _limited(words, b) - 1 << _limited(words, a)
        case "lop3":
            rows = (4 * (a >> k & 1) + 2 * (b >> k & 1) + (c >> k & 1) for k in range(32))
            result = _from_bits(LOP3_TABLE >> row & 1 for row in rows)
            return (result, LOGIC[words[1]](result != 0, e)) if words[1] in LOGIC else result


def permute(words, a, b, c):
    both, result, n = (b << 32 | a).to_bytes(8, "little"), [], c % 4
    for k in range(4):
        modes = {"f4e": n + k, "b4e": (n - k) % 8, "rc8": n, "ecl": max(n, k), "ecr": min(n, k)}
        digit = (modes | {"rc16": n % 2 * 2 + k % 2, "b32": c >> 4 * k & 15})[words[-1]]
        result.append(both[digit] if digit < 8 else 255 * (both[digit - 8] > 127))
    return int.from_bytes(result, "little")


def video(words, a, b, c=0):
    name, count = words[0][1:].rstrip("24"), {"2": 2, "4": 4}.get(words[0][-1], 1)
    types = ["u32", *words[1:3]] if name == "set" else words[1:4]
    result, first, second = (f"{each[0]}{32 // count}" for each in types)
    function = ORDERS[words[3]] if name == "set" else _BINARY[name]
    if name in ("shl", "shr"):
        b = _limited(words, b)
    values = list(map(function, _parts(a, first, count), _parts(b, second, count)))
    if "sat" in words:
        values = [clamp(each, result) for each in values]
    if words[-1] in _BINARY:
        return _BINARY[words[-1]](sum(values), number(c, types[0]))
    return sum(each % 2 ** (32 // count) << 32 // count * k for k, each in enumerate(values))


def saturate_and_pack(words, a, b, c=0):
    field, size = words[3], 2 ** bits_of(words[3])
    high, low = (clamp(number(each, "s32"), field) % size for each in (a, b))
    return (c * size + high) * size + low
