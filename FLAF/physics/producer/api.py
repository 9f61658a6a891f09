"""The analyst's interface: `Producer`, `Varied` and `Members`. It imports no physics library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from FLAF.errors import AnalysisError
from FLAF.physics.tuples.layout import COMBINATIONS, RESERVED, SEPARATOR, MemberSet, variations_of

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["define", "cut", "column", "weight", "shift", "correct"]

MET_FLAGS = "MET_flags"
# What `events` offers besides branches and the analyst's own names.
EVENTS_ATTRIBUTES = (
    *("config", "era", "dataset", "is_data", "fields", "entry", "identity", "uncorrected"),
    *("file", "count", "triggered", "trigger_objects", "shift_sign"),
)
DTYPES = (
    *("bool", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class Varied:
    """A weight factor with its up and down variations.

    A variation is an array, or a function without arguments that returns one. Such a function is
    called only if the variation is stored, and so not again under every shift.

    Args:
        nominal: The nominal factor of each event.
        up, down: The factors that replace `nominal` in the variations `<name>Up` and `<name>Down`.
        sources: For a factor with several uncertainties, the pair (up, down) of each by its name.
    """

    def __init__(
        self,
        nominal: Any,
        *,
        up: Any = None,
        down: Any = None,
        sources: Mapping[str, tuple[Any, Any]] | None = None,
    ) -> None:
        if (up is None) != (down is None) or (up is None and sources is None):
            raise AnalysisError("Varied needs both up= and down=, or sources={name: (up, down)}.")
        self.nominal = nominal
        self._own = [] if up is None else [_once(up), _once(down)]
        self._sources = {name: list(map(_once, pair)) for name, pair in (sources or {}).items()}
        for name in self._sources:
            check_name(name, "Varied(sources=...)")

    @property
    def up(self) -> Any:
        return self._own[0]()

    @property
    def down(self) -> Any:
        return self._own[1]()

    def variations(self, name: str) -> dict[str, Any]:
        """Return the factors by variation, such as `<name>Up`. `name` is the weight's name."""
        pairs = ({name: self._own} if self._own else {}) | self._sources
        factors = (factor() for pair in pairs.values() for factor in pair)
        return dict(zip(variations_of(pairs), factors, strict=True))


class Members:
    """Many weight variations that give one uncertainty together, such as the members of a PDF.

    Each member is filled. They are combined in each bin, after the histograms have been added up.

    Args:
        factors: A table with a row per event and a column per member, relative to the nominal
            weight; or a function without arguments that returns that table.
        combine: "hessian" adds the deviations from the nominal in quadrature, "replicas" takes
            their standard deviation, and "envelope" the largest rise and the largest fall.
    """

    nominal = 1.0

    def __init__(self, factors: Any, combine: str) -> None:
        if combine not in COMBINATIONS:
            known = ", ".join(map(repr, COMBINATIONS))
            raise AnalysisError(f"Members are combined by one of {known}, not {combine!r}.")
        self._factors = _once(factors)
        self._combine = combine

    def variations(self, name: str) -> dict[str, Any]:
        """Return each member's factors by the name of its variation. `name` is the weight's."""
        import numpy as np

        table = np.asarray(self._factors(), np.float64)
        if table.ndim != 2 or (len(table) and table.shape[1] < 2):
            raise AnalysisError(
                f"The Members {name} need a row per event with two or more columns, not the shape "
                f"{table.shape}."
            )
        names = MemberSet(name, self._combine, table.shape[1]).names
        return dict(zip(names, np.ascontiguousarray(table.T), strict=True))


def _once(value: Any) -> Callable[[], Any]:
    return cache(value) if callable(value) else lambda: value


@dataclass(frozen=True, eq=False)
class Rule:
    """One of the analyst's functions, with the arguments of its decorator."""

    kind: Kind
    name: str
    function: Callable[..., Any]
    # The input branches that a shift or a correction replaces.
    targets: tuple[str, ...] = ()
    dtype: str | None = None
    # Whether the rule comes from `producer.keep`, and copies the input branch of its name.
    kept: bool = False
    preserve_normalization: bool = False

    def __str__(self) -> str:
        return f"@producer.{'keep' if self.kept else self.kind} {self.name!r}"


class Producer:
    """The functions of an analysis, in order: its cuts, columns, weights and shifts.

    Each function takes `events` and returns an array with one entry per event. It must treat every
    event on its own, since it is called with any number of events at once. Its result takes the
    function's name, or the `name=` given to the decorator.
    """

    def __init__(self) -> None:
        self.rules: list[Rule] = []

    def define(self, function: Function | None = None, *, name: str | None = None) -> Any:
        """Add a function whose result the functions below can read as `events.<name>`.

        The result is not stored, and is computed only if it is read.

        Args:
            function: Takes `events`, and returns any per-event array, or a dict or tuple of them.
            name: The name of the result. By default that of the function.

        Returns:
            `function`, or a decorator if none is given. `cut`, `column` and `weight` do the same.
        """
        return self._register("define", function, name)

    def cut(self, function: Function | None = None, *, name: str | None = None) -> Any:
        """Add a cut. The functions below it see only the events that pass.

        Args:
            function: Takes `events`, and returns True or False for each.
            name: The cut's name in the cutflow. By default that of the function.
        """
        return self._register("cut", function, name)

    def column(
        self, function: Function | None = None, *, name: str | None = None, dtype: Any = None
    ) -> Any:
        """Add a column to the tuple. The functions below can read it as `events.<name>`.

        Args:
            function: Takes `events`, and returns a number or a list per event. A `Varied` is stored
                with its variations, for the producers of later steps to read.
            name: The column's name. By default that of the function.
            dtype: The stored type. The functions below see the values before that rounding.
        """
        stored = None if dtype is None else getattr(dtype, "__name__", str(dtype))
        stored = {"float": "float64", "int": "int64"}.get(stored or "", stored)
        if stored is not None and stored not in DTYPES:
            raise AnalysisError(f"A column's dtype is one of {', '.join(DTYPES)}, not {dtype!r}.")
        return self._register("column", function, name, dtype=stored)

    def keep(self, *branches: str) -> None:
        """Store the named input `branches` as columns, with their corrections and shifts."""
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
        """Add an event weight, which applies to simulation only.

        Args:
            function: Takes `events`, and returns a factor, a `Varied`, `Members`, or a dict of
                these by name.
            name: The weight's name. By default that of the function.
            preserve_normalization: Whether the sum of weights includes this weight, as it should
                for pileup. The function then sees all events, before any cut.
        """
        return self._register(
            "weight", function, name, preserve_normalization=preserve_normalization
        )

    def shift(self, *branches: str, name: str | None = None) -> Callable[[Function], Function]:
        """Add a systematic shift, such as a jet energy scale.

        All other functions are rerun on the shifted input, wherever they stand in the file.

        Args:
            branches: The input branches that are shifted.
            name: The shift's name. By default that of the function.

        Returns:
            A decorator for `function(events, sign)`, which sees the corrected input. For a sign of
            +1 or -1 it returns the shifted branch, or a dict for several branches.
        """
        return self._decorator("shift", name, targets=_branch_names("shift", branches))

    def correct(self, *branches: str, name: str | None = None) -> Callable[[Function], Function]:
        """Add a correction of the nominal input, which applies to data too.

        Args:
            branches: The input branches that are replaced.
            name: The correction's name. By default that of the function.

        Returns:
            A decorator for `function(events)`, which returns the new branch, or a dict for several.
            The function sees the input after the corrections that stand above it in the file.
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
            self._add(Rule(kind, name or getattr(function, "__name__", ""), function, **options))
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
