"""What an analyst writes against: `Producer` and `Varied`. Imports no physics library."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from FLAF.errors import AnalysisError
from FLAF.physics.tuples.layout import RESERVED, SEPARATOR

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["define", "cut", "column", "weight", "shift", "correct"]

MET_FLAGS = "MET_flags"
# What `events` offers besides branches and the analyst's own names.
EVENTS_ATTRIBUTES = (
    *("config", "era", "dataset", "is_data", "fields", "entry", "identity", "uncorrected"),
    *("file", "count", "triggered", "trigger_objects"),
)
DTYPES = (
    *("bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class Varied:
    """A weight factor and the factors that take its place in the up and down variations.

    `up` and `down` may be functions without arguments. Those are called only where the variations
    are stored, which saves computing them again under every shift.
    """

    def __init__(self, nominal: Any, *, up: Any, down: Any) -> None:
        self.nominal = nominal
        self._up = up
        self._down = down

    @cached_property
    def up(self) -> Any:
        return self._up() if callable(self._up) else self._up

    @cached_property
    def down(self) -> Any:
        return self._down() if callable(self._down) else self._down


@dataclass(frozen=True, eq=False)
class Rule:
    """One of the analyst's functions, with what its decorator said."""

    kind: Kind
    name: str
    function: Callable[..., Any]
    # The input branches that a shift or a correction replaces.
    targets: tuple[str, ...] = ()
    dtype: str | None = None
    # Whether this column is a copy of the input branch of its name.
    kept: bool = False
    preserve_normalization: bool = False

    def __str__(self) -> str:
        return f"@producer.{'keep' if self.kept else self.kind} {self.name!r}"


class Producer:
    """An ordered list of functions of `events`. Each is named after itself unless given `name=`.

    A function must treat every event on its own: it is called with any number of events at once.
    """

    def __init__(self) -> None:
        self.rules: list[Rule] = []

    def define(self, function: Function | None = None, *, name: str | None = None) -> Any:
        """Any per-event array, available below as `events.<name>` and not stored."""
        return self._register("define", function, name)

    def cut(self, function: Function | None = None, *, name: str | None = None) -> Any:
        """A mask. The functions below see only the events that pass."""
        return self._register("cut", function, name)

    def column(
        self, function: Function | None = None, *, name: str | None = None, dtype: Any = None
    ) -> Any:
        """A number or a list of numbers per event, stored and available below as `events.<name>`.

        `dtype` is the stored type; the functions below see the values before that rounding.
        """
        stored = None if dtype is None else getattr(dtype, "__name__", str(dtype))
        stored = {"float": "float64", "int": "int64"}.get(stored or "", stored)
        if stored is not None and stored not in DTYPES:
            raise AnalysisError(f"A column's dtype is one of {', '.join(DTYPES)}, not {dtype!r}.")
        return self._register("column", function, name, dtype=stored)

    def keep(self, *branches: str) -> None:
        """Store input branches under their own names, with their corrections and shifts."""
        for branch in _branch_names("keep", branches):
            if branch not in RESERVED:
                self._add(Rule("column", branch, _reader_of(branch), kept=True))

    def weight(
        self,
        function: Function | None = None,
        *,
        name: str | None = None,
        preserve_normalization: bool = False,
    ) -> Any:
        """A factor, a `Varied`, or a dict of these by name. Data never calls it.

        With `preserve_normalization` it sees all events, and the weight sum includes it.
        """
        return self._register(
            "weight", function, name, preserve_normalization=preserve_normalization
        )

    def shift(self, *branches: str, name: str | None = None) -> Callable[[Function], Function]:
        """`function(events, sign)` gives the branch for sign +1 and -1, or a dict for several.

        It sees the corrected input, and acts on every other function, wherever that stands.
        """
        return self._decorator("shift", name, targets=_branch_names("shift", branches))

    def correct(self, *branches: str, name: str | None = None) -> Callable[[Function], Function]:
        """`function(events)` gives the branch's new nominal values, or a dict for several.

        It applies to data too, and sees the input as the corrections above it left it.
        """
        return self._decorator("correct", name, targets=_branch_names("correct", branches))

    def _register(self, kind: Kind, function: Any, name: str | None, **options: Any) -> Any:
        decorator = self._decorator(kind, name, **options)
        return decorator if function is None else decorator(function)

    def _decorator(
        self, kind: Kind, name: str | None, **options: Any
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            if not callable(function):
                raise AnalysisError(
                    f"@producer.{kind} expects a function, not {function!r}. "
                    f'To name it, write @producer.{kind}(name="...").'
                )
            rule = Rule(kind, name or getattr(function, "__name__", ""), function)
            self._add(replace(rule, **options))
            return function

        return register

    def _add(self, rule: Rule) -> None:
        check_name(rule.name, str(rule))
        hidden = rule.kind in ("define", "column") and rule.name in EVENTS_ATTRIBUTES
        if hidden or rule.name in (*RESERVED, MET_FLAGS, "certified"):
            raise AnalysisError(f"{rule}: FLAF itself uses that name. Choose another.")
        for other in self.rules:
            if other.name == rule.name:
                raise AnalysisError(f"{rule}: {other} already has that name. Choose another.")
        for branch in set(rule.targets).intersection(RESERVED):
            raise AnalysisError(
                f"{rule} cannot replace {branch!r}, which the bookkeeping relies on. "
                "To change the event weight, use @producer.weight."
            )
        self.rules.append(rule)


def check_name(name: object, owner: str) -> None:
    """Refuse a name that could not be a branch, or could be taken for a variation."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or (
        SEPARATOR in name or name != name.strip("_")
    ):
        raise AnalysisError(
            f"{owner}: {name!r} cannot be used as a name. Expected a letter first, then letters, "
            'digits and single underscores between them. A lambda needs name="...".'
        )


def _branch_names(decorator: str, branches: tuple[Any, ...]) -> tuple[str, ...]:
    if not branches or not all(isinstance(branch, str) for branch in branches):
        raise AnalysisError(
            f'producer.{decorator} expects branch names, as in producer.{decorator}("Jet_pt", '
            '"Jet_mass").'
        )
    return tuple(dict.fromkeys(branches))


def _reader_of(branch: str) -> Callable[[Any], Any]:
    return lambda events: events[branch]
