"""A parsed expression, and its canonical (standard) spelling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from FLAF.errors import ConfigError

MAX_DEPTH = 100
MAX_TERMS = 10_000

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
#: What each bitwise operator means if all its operands are truth values.
LOGICAL = {"&": "&&", "|": "||", "~": "!"}
#: Each function with its number of arguments; None is two or more.
FUNCTIONS: dict[str, int | None] = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "log2", "log10", "floor", "ceil"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"), 1),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "float", "int", "len"), 1),
    **dict.fromkeys(("atan2", "hypot"), 2),
    **dict.fromkeys(("min", "max"), None),
}
_TRUTHS = COMPARISONS | {"&&", "||", "!", "isnan", "isinf", "isfinite"}


@dataclass(frozen=True, eq=False)
class Expression:
    """A node of a parsed expression. `op` is an operator, a function, "literal" or "name"."""

    op: str  # "neg" is unary minus, "[]" an element of a list, "?:" the conditional
    args: tuple["Expression", ...] = ()
    value: str | bool | int | float = ""
    depth: int = 1
    terms: int = 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def names(self) -> frozenset[str]:
        """The columns that it reads."""
        if self.op == "name":
            return frozenset({str(self.value)})
        return frozenset().union(*(arg.names for arg in self.args))

    @cached_property
    def text(self) -> str:
        """The canonical spelling. It is the same for any spacing, brackets or `and` for `&&`."""
        if not self.args:
            return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)
        if self.op in FUNCTIONS:
            return f"{self.op}({', '.join(arg.text for arg in self.args)})"
        if self.op == "[]":
            return f"{self.args[0].text}[{self.args[1].text}]"
        parts = [arg.text if arg._is_atom else f"({arg.text})" for arg in self.args]
        if self.op == "?:":
            return "{} ? {} : {}".format(*parts)
        if len(parts) == 1:
            return ("-" if self.op == "neg" else self.op) + parts[0]
        return f" {self.op} ".join(parts)

    @property
    def is_truth(self) -> bool:
        """Whether the result is a boolean, whatever the types of its columns."""
        if self.op in LOGICAL:
            return all(arg.is_truth for arg in self.args)
        return self.op in _TRUTHS or isinstance(self.value, bool)

    @property
    def _is_atom(self) -> bool:
        return not self.args or self.op in FUNCTIONS or self.op == "[]"

    def as_cut(self) -> "Expression":
        """Return the expression as a cut, which is true where the value is not zero."""
        return self if self.is_truth else node("!=", self, Expression("literal", value=0))

    def substitute(self, replacement: Callable[[str], "Expression | None"]) -> "Expression":
        """Replace each name by what the callback returns for it. None leaves the name as it is."""
        if self.op == "name":
            return replacement(str(self.value)) or self
        if not self.args:
            return self
        return node(self.op, *(arg.substitute(replacement) for arg in self.args))


def node(op: str, *args: Expression) -> Expression:
    """Build an operation in canonical form. Raises if the expression grows too large or deep."""
    if op in LOGICAL and all(arg.is_truth for arg in args):
        op = LOGICAL[op]
    if op in ("&&", "||"):
        args = tuple(part for arg in args for part in (arg.args if arg.op == op else (arg,)))
    if op in ("[]", "len") and args[0].op != "name":
        raise ConfigError("only a column can be indexed or have a length.")
    depth, terms = 1 + max(arg.depth for arg in args), 1 + sum(arg.terms for arg in args)
    if depth > MAX_DEPTH:
        raise ConfigError(f"it is nested more than {MAX_DEPTH} deep. Compute a part as a column.")
    if terms > MAX_TERMS:
        raise ConfigError(f"it has more than {MAX_TERMS} terms. Compute a part as a column.")
    return Expression(op, args, depth=depth, terms=terms)
