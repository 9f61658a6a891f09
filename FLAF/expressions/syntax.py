"""Parses cuts and formulas in C++ or Python spelling. Text that the two read differently fails."""

import math
import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from FLAF.errors import ConfigError, suggest
from FLAF.expressions.tree import COMPARISONS, FUNCTIONS, MAX_DEPTH, Expression, node
from FLAF.text import one_line

MAX_LENGTH = 200_000

_NUMBER = r"0[xX][0-9a-fA-F]+|0[bB][01]+|(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(
    rf"(?P<number>(?:{_NUMBER})(?P<suffix>[fF]|[uUlL]{{0,3}}))(?![\w.])"
    r"|static_cast\s*<\s*(?P<cast>\w+)\s*>"
    r"|(?P<word>(?:(?:std|TMath)::|(?:np|numpy|math)\.)?[A-Za-z_]\w*)"
    r"|(?P<sign>&&|\|\||[<>=!]=|<<|>>|\*\*|//|[-+*/%<>!~&|?:,.()\[\]])",
    re.ASCII,
)
_SPELLINGS = {"and": "&&", "or": "||", "not": "not", "if": "if", "else": "else"}
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False}
_CONSTANTS_PI = ("M_PI", "np.pi", "numpy.pi", "math.pi")
_SYNONYMS = {
    "fabs": "abs",
    "fmin": "min",
    "fmax": "max",
    "minimum": "min",
    "maximum": "max",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "double": "float",
    "power": "pow",
}
_HINTS = {
    "^": "'^' is a power in ROOT formulas and an exclusive or elsewhere. Write '**' or '!='.",
    "=": "'=' assigns. To compare, write '=='.",
    "{": "a {placeholder} is not filled in here.",
}
_TERNARY, _NOT, _COMPARE, _UNARY = 1, 4, 7, 11
_BINDING = {
    "?": _TERNARY,
    "if": _TERNARY,
    "||": 2,
    "&&": 3,
    "|": 5,
    "&": 6,
    **dict.fromkeys(COMPARISONS, _COMPARE),
    "<<": 8,
    ">>": 8,
    "+": 9,
    "-": 9,
    "*": 10,
    "/": 10,
    "//": 10,
    "%": 10,
    "**": 12,
}

_Token = str | Expression


@lru_cache(maxsize=4096)
def parse(text: str, odd_names: tuple[str, ...] = ()) -> Expression:
    """Parse `text`, or raise ConfigError. `odd_names` are names that are not identifiers."""
    try:
        if len(text) > MAX_LENGTH:
            raise ConfigError(f"it is longer than {MAX_LENGTH} characters.")
        parser = _ExpressionParser(list(_tokens(text, odd_names)))
        expression = parser.expression(0)
        parser.expect("")
        return expression
    except ConfigError as error:
        shown = one_line(text[:200]) + ("..." if len(text) > 200 else "")
        raise ConfigError(f"Cannot read the expression {shown!r}: {error}") from None


def _tokens(text: str, odd_names: tuple[str, ...]) -> Iterator[_Token]:
    longest_first = sorted((name for name in odd_names if name in text), key=len, reverse=True)
    odd = re.compile(rf"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})(?![\w.])")
    position = 0
    while position < len(text):
        if text[position].isspace():
            position += 1
            continue
        if match := odd.match(text, position):
            yield Expression("name", value=match[0])
        elif not (match := _TOKEN.match(text, position)):
            rest = text[position : position + 20].split()[0]
            raise ConfigError(_HINTS.get(text[position], f"{rest!r} is not a name or a number."))
        elif match["number"]:
            yield Expression("literal", value=_number(match["number"], match["suffix"]))
        elif match["sign"] or match[0] in _SPELLINGS:
            yield _SPELLINGS.get(match[0], match[0])
        elif match[0] in _CONSTANTS or match[0] in _CONSTANTS_PI:
            yield Expression("literal", value=_CONSTANTS.get(match[0], math.pi))
        else:
            yield Expression("name", value=match["cast"] or match["word"])
        position = match.end()


def _number(written: str, suffix: str) -> int | float:
    digits = written.removesuffix(suffix)
    if len(digits) > 70:
        raise ConfigError(f"the number {digits[:20]}... is too long.")
    if re.fullmatch(r"0+[1-9]\d*", digits):
        raise ConfigError(f"{digits} is octal in C++. Drop the leading zero.")
    try:
        if suffix in ("f", "F"):
            value = float(struct.unpack("f", struct.pack("f", float(digits)))[0])
        elif re.fullmatch(r"0[xXbB].*|[\d_]+", digits):
            value = int(digits, 0)
        else:
            value = float(digits)
    except (ValueError, OverflowError):
        value = math.inf
    if value >= (2**64 if isinstance(value, int) else math.inf):
        raise ConfigError(f"the number {written} is out of range.")
    return value


class _ExpressionParser:
    """A precedence-climbing parser over a list of operators and operands."""

    def __init__(self, tokens: list[_Token]) -> None:
        self._pending = ["", *reversed(tokens)]
        self._depth = 0
        # Comparisons and negations that were written without brackets, by id. Holding them keeps
        # their ids from being used again.
        self._bare: dict[int, Expression] = {}

    def expression(self, floor: int) -> Expression:
        """The longest expression whose operators all bind tighter than `floor`."""
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH + 1:  # canonical text spends two levels on each operation
            raise ConfigError(f"it is nested more than {MAX_DEPTH} deep.")
        left = self._operand()
        while (binding := _BINDING.get(self._sign(), 0)) > floor:
            sign = str(self._pending.pop())
            if binding == _TERNARY:
                middle = self.expression(0)
                self.expect(":" if sign == "?" else "else")
                condition, then = (left, middle) if sign == "?" else (middle, left)
                left = node("?:", condition, then, self.expression(0))
            elif binding == _COMPARE:
                left = self._comparison(left, sign)
            elif sign in ("&&", "||"):
                parts = [left, self.expression(binding)]
                while self._take(sign):
                    parts.append(self.expression(binding))
                left = node(sign, *parts)
            else:
                right = self.expression(_UNARY - 1 if sign == "**" else binding)
                if sign in ("&", "|"):
                    self._check_bitwise(left, sign, right)
                left = node(sign, left, right)
        self._depth -= 1
        return left

    def expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._unexpected(repr(sign) if sign else "an operator or the end")

    def _sign(self) -> str:
        token = self._pending[-1]
        return token if isinstance(token, str) else "leaf"

    def _take(self, sign: str) -> bool:
        found = self._sign() == sign
        if found and sign:
            self._pending.pop()
        return found

    def _unexpected(self, wanted: str) -> ConfigError:
        token = self._pending[-1]
        found = token if isinstance(token, str) else token.text
        return ConfigError(f"expected {wanted}, found {repr(found) if found else 'the end'}.")

    def _mark_bare(self, expression: Expression) -> Expression:
        self._bare[id(expression)] = expression
        return expression

    def _operand(self) -> Expression:
        if self._take("("):
            inner = self.expression(0)
            self.expect(")")
            self._bare.pop(id(inner), None)
            return inner
        if self._take("not"):
            return node("!", self.expression(_NOT))
        if self._take("+"):
            return self.expression(_UNARY)
        if self._take("-"):
            return node("neg", self.expression(_UNARY))
        for sign in "!~":
            if self._take(sign):
                return self._mark_bare(node(sign, self.expression(_UNARY)))
        leaf = self._pending[-1]
        if isinstance(leaf, str):
            raise self._unexpected("a name, a number or '('")
        self._pending.pop()
        return self._named(leaf) if leaf.op == "name" else leaf

    def _named(self, leaf: Expression) -> Expression:
        name = str(leaf.value)
        if self._take("("):
            return _call(name, self._arguments())
        if re.match(r"(std|TMath)::|(np|numpy|math)\.", name):
            raise self._unexpected(f"'(' after {name}")
        if self._take("["):
            index = self.expression(0)
            self.expect("]")
            return node("[]", leaf, index)
        if self._take("."):
            member = self._pending.pop() if self._sign() == "leaf" else None
            method = member.text if isinstance(member, Expression) else ""
            arguments = self._arguments() if self._take("(") else None
            if arguments is not None and (method, len(arguments)) in (("size", 0), ("at", 1)):
                return node("[]" if arguments else "len", leaf, *arguments)
            raise ConfigError(f"{name}.{method} is not a column. Did you mean {name}_{method}?")
        return leaf

    def _arguments(self) -> list[Expression]:
        arguments: list[Expression] = []
        while not self._take(")"):
            if arguments and not self._take(","):
                raise self._unexpected("',' or ')'")
            arguments.append(self.expression(0))
        return arguments

    def _comparison(self, left: Expression, sign: str) -> Expression:
        if id(left) in self._bare:
            raise ConfigError(
                f"'{left.op}a {sign} b' is ambiguous. "
                f"Write '{left.op}(a {sign} b)' or '({left.op}a) {sign} b'."
            )
        links = [node(sign, left, self.expression(_COMPARE))]
        while self._sign() in COMPARISONS:
            following = str(self._pending.pop())
            if sign[0] not in "<>" or following[0] != sign[0]:
                raise ConfigError(f"'a {sign} b {following} c' is ambiguous. Add brackets or '&&'.")
            links.append(node(following, links[-1].args[1], self.expression(_COMPARE)))
        return self._mark_bare(links[0] if len(links) == 1 else node("&&", *links))

    def _check_bitwise(self, left: Expression, sign: str, right: Expression) -> None:
        """Refuse an ambiguous & or |: 'a > 1 & b < 2' is clear, while 'bits & 2 == 2' is not."""
        sides = (left, right)
        compares = any(id(side) in self._bare and side.op not in ("!", "~") for side in sides)
        if compares and not all(side.is_truth for side in sides):
            raise ConfigError(
                f"'a {sign} b == c' means different things in C++ and Python. "
                f"Write '(a {sign} b) == c' for bits, or '{sign * 2}' to join cuts."
            )


def _call(written: str, arguments: list[Expression]) -> Expression:
    name = re.split(r"::|\.", written)[-1]
    name = name.lower() if written.startswith("TMath::") else name
    name = _SYNONYMS.get(name, name)
    counts = {**FUNCTIONS, "pow": 2, "pi": 0, "where": 3, "bool": 1}
    if name not in counts:
        raise ConfigError(f"there is no function {written!r}.{suggest(name, counts)}")
    count = counts[name]
    if len(arguments) < 2 if count is None else len(arguments) != count:
        wanted = "2 or more" if count is None else count
        raise ConfigError(f"{written} takes {wanted} argument(s), not {len(arguments)}.")
    if name == "pi":
        return Expression("literal", value=math.pi)
    if name == "bool":
        return node("!=", arguments[0], Expression("literal", value=0))
    return node({"pow": "**", "where": "?:"}.get(name, name), *arguments)
