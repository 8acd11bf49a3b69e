"""What the ISA says that the floating-point instructions give, worked out with exact fractions.

A value is a Fraction, except that zeros, infinities and NaN are Python floats.
"""

import functools
import math
import operator
from fractions import Fraction

from tests.ptx.arithmetic_forms import bits_of
from tests.ptx.arithmetic_integer_oracle import LOGIC, ORDERS, clamp, number

# The bits of each type's exponent and fraction.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "f32": (8, 23), "f64": (11, 52)}
FORMATS |= {"e4m3": (4, 3), "e5m2": (5, 2)}
_TO_WHOLE = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


def _pick(words, names, default=None):
    return next((word for word in words if word in names), default)


def _is_negative(x):
    return x < 0 or (x == 0 and math.copysign(1, x) < 0)


@functools.cache
def decode(bits, type_, flush=False):
    exponent_bits, fraction_bits = FORMATS[type_]
    sign = -1 if bits >> exponent_bits + fraction_bits & 1 else 1
    exponent, fraction = divmod(bits % 2 ** (exponent_bits + fraction_bits), 2**fraction_bits)
    if exponent == 2**exponent_bits - 1 and (type_ != "e4m3" or fraction == 7):
        return math.nan if fraction else sign * math.inf
    if exponent == 0 and (flush or fraction == 0):
        return sign * 0.0
    scale = max(exponent, 1) - (2 ** (exponent_bits - 1) - 1) - fraction_bits
    return sign * (fraction + (exponent > 0) * 2**fraction_bits) * Fraction(2) ** scale


def encode(x, type_, words, flush=False):
    """Round as `words` say, and apply `.sat`, `.relu` and `.satfinite`."""
    exponent_bits, fraction_bits = FORMATS[type_]
    top, infinity = 1 << exponent_bits + fraction_bits, 2**exponent_bits - 1 << fraction_bits
    if "sat" in words:
        x = min(x, Fraction(1)) if x > 0 else 0.0
    if x != x:
        return top - 1
    if "relu" in words and x <= 0:
        return 0
    negative, mode = _is_negative(x), _pick(words, ("rz", "rm", "rp", "rna"), "rn")
    if isinstance(x, float):
        magnitude = 0 if x == 0 else top if type_ == "e4m3" else infinity
    else:
        above, below, least = abs(x.numerator), x.denominator, 2 - 2 ** (exponent_bits - 1)
        exponent = above.bit_length() - below.bit_length()
        exponent -= above << max(-exponent, 0) < below << max(exponent, 0)
        if not flush:
            exponent = max(exponent, least)
        shift = fraction_bits - exponent
        above, below = above << max(shift, 0), below << max(-shift, 0)
        units, rest = divmod(above, below)
        outwards = mode == ("rm" if negative else "rp")
        if mode in ("rn", "rna"):
            units += 2 * rest > below or (2 * rest == below and (mode == "rna" or units % 2 == 1))
        else:
            units += outwards and rest > 0
        magnitude = (exponent - least << fraction_bits) + units
        if flush and magnitude < 1 << fraction_bits:
            magnitude = 0
        if magnitude >= infinity and type_ != "e4m3":
            magnitude = infinity if outwards or mode in ("rn", "rna") else infinity - 1
    if "satfinite" in words:
        magnitude = min(magnitude, top - 2 if type_ == "e4m3" else infinity - 1)
    return magnitude + top * negative


def _roughly(x):
    """Next to a zero, an infinity or a NaN, only the sign of a number matters."""
    return x if isinstance(x, float) else 1.0 if x > 0 else -1.0


def _multiply(a, b):
    return (
        a * b if isinstance(a, Fraction) and isinstance(b, Fraction) else _roughly(a) * _roughly(b)
    )


def _add(a, b, words):
    if a == -b and abs(a) != math.inf and _is_negative(a) != _is_negative(b):
        return -0.0 if "rm" in words else 0.0
    if a == 0 or b == 0:
        return b if a == 0 else a
    return (
        a + b if isinstance(a, Fraction) and isinstance(b, Fraction) else _roughly(a) + _roughly(b)
    )


def _reciprocal(x):
    return math.copysign(math.inf, x) if x == 0 else 1 / x


def _root(x):
    if x < 0 or isinstance(x, float):
        return math.nan if x < 0 else x
    # Far more bits than an f64 has, and one more if those are not all.
    scaled = x.numerator * x.denominator << 256
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), x.denominator << 129)


def _extreme(words, values):
    numbers = [x for x in values if x == x]
    if not numbers or ("NaN" in words and len(numbers) < len(values)):
        return math.nan
    pick = min if words[0] == "min" else max
    return pick(
        map(abs, numbers) if "abs" in words else numbers, key=lambda x: (x, not _is_negative(x))
    )


def arithmetic(words, *sources):
    type_, flush = words[-1], "ftz" in words
    values, top = [decode(each, type_, flush) for each in sources], 1 << bits_of(type_) - 1
    match words[0], *values:
        case "add", a, b:
            exact = _add(a, b, words)
        case "sub", a, b:
            exact = _add(a, -b, words)
        case "mul", a, b:
            exact = _multiply(a, b)
        case "fma", *_ if "oob" in words and 0x7FF7 in (sources[0] % top, sources[1] % top):
            return 0
        case "fma" | "mad", a, b, c:
            exact = _add(_multiply(a, b), c, words)
        case "div", a, b:
            exact = _multiply(a, _reciprocal(b))
        case "copysign", _, _:
            return sources[0] & top | sources[1] % top
        case "min" | "max", *_:
            exact = _extreme(words, values)
            if "xorsign" in words and (sources[0] ^ sources[1]) & top:
                exact = -exact
        case opcode, a:
            exact = {"rcp": _reciprocal, "sqrt": _root, "abs": abs, "neg": operator.neg}[opcode](a)
    return encode(exact, type_, words, flush)


def approximation(words, *sources):
    """The true value, as nearly as a Python float can give it."""
    type_, flush = words[-1], "ftz" in words
    if type_ == "f64" and flush:
        sources = [each >> 32 << 32 for each in sources]
    a, *rest = (decode(each, type_, flush) for each in sources)
    match words[0]:
        case "div" if "approx" in words and abs(rest[0]) > 2**126:
            exact = _multiply(a, math.copysign(0, rest[0]))
        case "div" | "rcp" | "sqrt":
            return arithmetic(words, *sources)
        case "rsqrt":
            exact = _reciprocal(_root(a))
        case "sin" | "cos" | "tanh" as name:
            exact = math.nan if name != "tanh" and abs(a) == math.inf else getattr(math, name)(a)
        case "lg2":
            exact = math.log2(a) if a > 0 else -math.inf if a == 0 else math.nan
        case "ex2":
            exact = math.inf if a > 1000 else 2.0 ** float(a)
    if exact != 0 and abs(exact) < math.inf:
        exact = Fraction(exact)
    return encode(exact, type_, words, flush)


def value_of(bits, type_, words):
    if type_ in FORMATS:
        return decode(bits, type_, "ftz" in words and type_ != "f64")
    return number(bits, type_)


def compare(words, a, b):
    a, b = (value_of(each, words[-1], words) for each in (a, b))
    order, is_unordered = words[1], a != a or b != b
    if order in ("num", "nan"):
        return is_unordered == (order == "nan")
    return order.endswith("u") if is_unordered else ORDERS[order[:2]](a, b)


def combine(words, holds, *predicate):
    return LOGIC[words[2]](holds, *predicate) if predicate else holds


def set_value(words, a, b, *predicate):
    if not combine(words, compare(words, a, b), *predicate):
        return 0
    return encode(Fraction(1), words[-2], ()) if words[-2] in FORMATS else -1


def classify(words, bits):
    x = decode(bits, words[-1])
    is_finite, is_subnormal = abs(x) < math.inf, x == x and x != decode(bits, words[-1], True)
    return {
        "finite": is_finite,
        "infinite": abs(x) == math.inf,
        "number": x == x,
        "notanumber": x != x,
        "normal": is_finite and not is_subnormal,
        "subnormal": is_subnormal,
    }[words[1]]


def _kept_nan(words, bits):
    """The conversions in which an H100 keeps some of a NaN's bits."""
    *modifiers, result, source = words[1:]
    if source == "f64" and result in FORMATS:
        exponent_bits, fraction_bits = FORMATS[result]
        head = bits >> 63 << exponent_bits | 2**exponent_bits - 1
        return head << fraction_bits | (bits % 2**52 | 2**51) >> 52 - fraction_bits
    if result == "f32" and source != "f16" and not modifiers:
        return bits << 32 - bits_of(source)
    if "rna" in words:
        return (bits >> 13) - ("satfinite" in words) << 13
    return None


def convert(words, bits):
    *_, result, source = words
    flushing = words if source == "f32" and result != "f16" else ()
    x, whole = value_of(bits, source, flushing), _pick(words, _TO_WHOLE)
    if x != x and "sat" not in words and (kept := _kept_nan(words, bits)):
        return kept
    if whole and isinstance(x, Fraction):
        x = Fraction(_TO_WHOLE[whole](x)) or math.copysign(0, x)
    if result in FORMATS:
        x = (Fraction(x) or 0.0) if isinstance(x, int) else x
        encoded = encode(x, result, words, "ftz" in words and result == "f32")
        return encoded << 13 if result == "tf32" else encoded
    if x != x:
        has_64_bits = source == "f64" or bits_of(result) == 64
        return number(1 << bits_of(result) - 1, result) if has_64_bits else 0
    return number(int(clamp(x, result) if whole or "sat" in words else x), result)
