"""Sorts a Producer's functions (rules) for one dataset, and decides which names each can read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from FLAF.errors import AnalysisError, MissingBranch
from FLAF.physics.events.branches import BranchCatalogue
from FLAF.physics.producer.api import Kind, Rule
from FLAF.physics.tuples.layout import variations_of

#: A pseudo-branch that `events.shift_sign` reads and every shift changes, so its caller is rerun.
WHICH_SHIFT = "(shift)"


@dataclass(frozen=True)
class Variation:
    """One direction of a shift, or a weight variation that changes columns of the input tuple."""

    name: str
    # A function that reads none of these branches gives the nominal result.
    changes: frozenset[str]
    # None for a shift that the input tuple already holds.
    shift: Rule | None = None
    sign: int = 0


class ProducerProgram:
    """A Producer's functions as they apply to one dataset, by kind and in order.

    `filters` are built-in cuts that come before the analyst's.
    """

    def __init__(self, rules: Sequence[Rule], filters: Sequence[Rule], is_data: bool) -> None:
        self.declared = list(rules)
        self._filter_count = len(filters)
        self._rules = [
            rule
            for rule in (*filters, *rules)
            if not (is_data and rule.kind in ("weight", "shift")) or _asks_for_data(rule)
        ]
        self._place = {rule: place for place, rule in enumerate(self._rules)}
        self.cuts = self._of("cut")
        self.columns = self._of("column")
        self.weights = [] if is_data else self._of("weight")
        #: On data, the weights whose code tests `events.is_data`. They must give 1 there.
        self.weights_on_data = self._of("weight") if is_data else []
        self.shifts = self._of("shift")
        self.shift_names = [rule.name for rule in rules if rule.kind == "shift"]
        #: False for a tuple made without variations, which does not name its producer's shifts.
        self.knows_all_shifts = True
        self.corrections = self._of("correct")
        self.replaced = {branch for rule in rules for branch in rule.targets}
        self.preserving = [rule for rule in self.weights if rule.preserve_normalization]
        self.named = {
            rule.name: rule for rule in (*self._of("define"), *self.columns) if not rule.kept
        }
        # The columns that other functions have read so far.
        self.reused: set[Rule] = set()
        self.cuts_above = {
            rule: sum(self._place[cut] < place for cut in self.cuts)
            for rule, place in self._place.items()
        }

    def shifted_variations(self) -> list[Variation]:
        return [
            Variation(variation, frozenset((*rule.targets, WHICH_SHIFT)), rule, sign)
            for rule in self.shifts
            for variation, sign in zip(variations_of([rule.name]), (1, -1), strict=True)
        ]

    def check_targets(self, catalogue: BranchCatalogue, shifted: bool) -> None:
        """Raise for a misspelt branch in a shift or correction, which would go unnoticed."""
        for rule in (*self.corrections, *(self.shifts if shifted else ())):
            for branch in rule.targets:
                if branch not in catalogue:
                    raise MissingBranch(f"{rule} cannot apply: {catalogue.missing(branch)}")

    def before_cuts(self, names: Iterable[str], reader: str) -> list[Rule]:
        """Return the defines and columns among `names`.

        Raises if one is below a cut, since `reader` needs it for all events.
        """
        rules = [self.named[name] for name in names if name in self.named]
        for rule in (rule for rule in rules if self.cuts_above[rule] > self._filter_count):
            raise AnalysisError(
                f"{reader} needs {rule} for all events, but it stands below a cut. Move "
                f"{rule.name!r} above the first cut."
            )
        return rules

    def visible(self, name: str, reader: Rule) -> Rule | None:
        """Return the define or column that `events.<name>` means in the function `reader`."""
        rule = self.named.get(name)
        if rule is None or not self._is_above(rule, reader):
            return None
        if self.cuts_above[rule] > self._filter_count and _precedes_cuts(reader):
            raise AnalysisError(
                f"{reader} sees events before the cuts, so it cannot use {rule}, which stands "
                f"below one. Move {name!r} above the first cut."
            )
        return rule

    def names_above(self, reader: Rule) -> list[str]:
        return [name for name, rule in self.named.items() if self._is_above(rule, reader)]

    def refuse_replaced(self, group: str, field: str, reader: Rule, is_tuple: bool) -> None:
        """Raise if `events.Jet.pt`, say, is read below a define or column named `Jet_pt`.

        It could mean the old or the new values, and the new ones may be in another order. Exempt
        are shifts and corrections, which act on the input, and NanoAOD columns, which are outputs.
        """
        rule = self.named.get(f"{group}_{field}")
        if rule is None or not self._is_above(rule, reader) or reader.targets:
            return
        if is_tuple or rule.kind == "define":
            raise AnalysisError(
                f"events.{group}.{field} is ambiguous below {rule}. For the new values use "
                f"events.{rule.name}, or ak.with_field(events.{group}, events.{rule.name}, "
                f"{field!r}). For the old ones, define the objects above {rule.name!r}."
            )

    def explain_hidden(self, name: str, reader: Rule) -> None:
        if name in self.named and not reader.kept:
            raise AnalysisError(
                f"events.{name} is not available in {reader}: a function sees only the defines "
                "and columns above it."
            )

    def _is_above(self, rule: Rule, reader: Rule) -> bool:
        return not reader.kept and self._place[rule] < self._place[reader]

    def _of(self, kind: Kind) -> list[Rule]:
        return [rule for rule in self._rules if rule.kind == kind]


def _asks_for_data(rule: Rule) -> bool:
    code = getattr(rule.function, "__code__", None)
    return rule.kind == "weight" and code is not None and "is_data" in code.co_names


def _precedes_cuts(rule: Rule) -> bool:
    return rule.kind in ("shift", "correct") or rule.preserve_normalization


def grouped_by_changes(variations: Iterable[Variation]) -> list[list[Variation]]:
    """Group the variations that change the same branches, and so rerun the same functions."""
    groups: dict[tuple[frozenset[str], bool], list[Variation]] = {}
    for variation in variations:
        groups.setdefault((variation.changes, variation.shift is None), []).append(variation)
    return list(groups.values())


def lengths_of(branch: str) -> str:
    """Return the pseudo-branch that is recorded as read when only list lengths are used."""
    return f"len({branch})"
