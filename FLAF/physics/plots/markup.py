"""Converts titles in LaTeX, ROOT markup or both to text that matplotlib can draw."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from matplotlib.mathtext import MathTextParser

_GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi rho sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma "
    "Upsilon Phi Psi Omega"
)
_SIGNS = (
    "ell pm mp times cdot leq geq neq approx sim infty to rightarrow leftarrow leftrightarrow "
    "circ perp parallel sum int bar hat tilde vec dot sqrt frac"
)
_COMMANDS = {name: rf"\{name}" for name in f"{_GREEK} {_SIGNS}".split()} | {
    "it": r"\mathit",
    "bf": r"\mathbf",
    "slash": r"\not",
    "minus": "-",
    "plus": "+",
    "GT": ">",
    "LT": "<",
}
# ROOT needs no space after a name, as in #DeltaR or #mumu, but "#muons" is a count of muons.
_ROOT_COMMAND = re.compile(
    "#(" + "|".join(sorted(_COMMANDS, key=len, reverse=True)) + ")(?![a-z]{3})"
)
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_MARKUP = re.compile(rf"(?:(?:{_ROOT_COMMAND.pattern}|\\[A-Za-z]+)(?:{_GROUP})*|[_^]{_GROUP})+")
_FORMULA = re.compile(r"(?<!\\)\$(.+?)(?<!\\)\$")


class _FormulaCache(MathTextParser):  # type: ignore[type-arg]
    """Keeps parsed formulas between files. matplotlib's own cache lasts for one file only."""

    def parse(self, s: str, dpi: float = 72, prop: Any = None, **options: Any) -> Any:
        return self._parse(s, dpi, prop and prop.copy())

    @lru_cache(maxsize=4096)  # noqa: B019 - the one instance lives as long as the process
    def _parse(self, text: str, dpi: float, font: Any) -> Any:
        return super().parse(text, dpi, font)


FORMULAS = _FormulaCache("path")


def caption_of(category: str, titles: Mapping[str, str]) -> str:
    """Return the title of a category as mathtext, or its name if it has no title."""
    return typeset(titles[category]) if category in titles else literal(category)


@lru_cache(maxsize=4096)
def typeset(title: str) -> str:
    """Return the title as mathtext. One that cannot be typeset is shown as it was written."""
    pieces = _FORMULA.split(title)
    text = "".join(
        f"${_formula(piece)}$" if at % 2 else _words(piece) for at, piece in enumerate(pieces)
    )
    try:
        for line in text.split("\n"):
            FORMULAS.parse(line or " ")
    except (ValueError, RecursionError):
        return literal(title)
    return text


def literal(text: str) -> str:
    """Escape text, so that matplotlib draws it character by character."""
    return text.replace("$", r"\$")


def _formula(text: str) -> str:
    return _ROOT_COMMAND.sub(lambda match: _COMMANDS[match[1]] + " ", text)


def _words(text: str) -> str:
    def as_formula(match: re.Match[str]) -> str:
        # ROOT markup keeps spaces. A leading ^ or _ needs something to attach to, so it gets {}.
        base = "{}" if match[0][0] in "_^" else ""
        return "$" + base + _formula(match[0].replace(" ", r"\ ")) + "$"

    return _MARKUP.sub(as_formula, re.sub(r"(?<!\\)\$", r"\\$", text))
