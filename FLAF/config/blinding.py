"""Works out what data must be hidden, so that no blinded count follows from what is shown.

The analyst blinds ranges of a variable in some categories. The events there are the blinded
events. Any other histogram or yield that may count them would give their number away, by
subtraction, so it is hidden too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil, floor, inf

from FLAF.config.binning import Ranges, merged_ranges
from FLAF.expressions.overlap import Bound, Condition, between, condition_of
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import Expression

_EVERYTHING: Ranges = ((-inf, inf),)


@dataclass(frozen=True)
class BlindingRule:
    """What histograms.yaml says about blinding one variable."""

    name: str
    expression: Expression
    #: The blinded ranges, for each category that has any.
    ranges: Mapping[str, Ranges]
    #: The categories in which the variable says `blind: false`.
    unblinded: frozenset[str] = frozenset()
    #: Whether the variable may take only whole numbers. That is assumed if no bin is below 1 wide.
    may_be_integer: bool = True


@dataclass(frozen=True, eq=False)
class _BlindedRange:
    """One blinded range of a variable. `events` has the cut that selects it in each category."""

    rule: BlindingRule
    span: tuple[float, float]
    events: dict[str, Condition]

    @property
    def past_edge(self) -> Condition:
        """The condition that the variable is above the lower edge of the range."""
        return between(self.rule.expression, (self.span[0], 1), (inf, 1))


class Blinding:
    """The data that one era hides. `cuts` are those of its categories, by name."""

    def __init__(self, cuts: Mapping[str, str], rules: Sequence[BlindingRule]) -> None:
        self._cuts = cuts
        self._rules = [rule for rule in rules if rule.ranges]
        self._by_category: dict[str, list[_BlindedRange]] = {}
        #: The variables that have a blinded range in some category.
        self.variables = tuple(rule.name for rule in self._rules)

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """The categories that may hold blinded events, and whose data yields are hidden."""
        return tuple(name for name in self._cuts if self._ranges_in(name))

    def hidden(self, rule: BlindingRule, category: str) -> Ranges:
        """Return the ranges in which the variable of `rule` shows no data in `category`."""
        if rule.ranges and rule.name not in self.variables:
            # The variable is unlisted and gets its entry from a name pattern. Other variables do
            # not hide what its ranges would require, so it may show no data at all.
            return _EVERYTHING
        own, present = rule.ranges.get(category, ()), self._ranges_in(category)
        if not present:
            return ()
        if category in rule.unblinded:
            return own
        same = [one.span for one in present if one.rule.expression == rule.expression]
        others = [one for one in present if one.rule.expression != rule.expression]
        if others and not own:
            return _EVERYTHING
        implied = self._unprotected(rule, category, others) if others else ()
        return merged_ranges((*own, *same, *implied))

    def protecting(self, variable: str, category: str) -> Ranges:
        """Return the variable's blinded ranges that also hide another variable's blinded count.

        If one of them holds no events, the variable's visible bins add up to the category's total.
        """
        present = self._ranges_in(category)
        own = [r for r in present if r.rule.name == variable and category in r.events]
        if not own or own[0].span in _EVERYTHING or category in own[0].rule.unblinded:
            return ()
        has_others = any(one.rule.expression != own[0].rule.expression for one in present)
        return tuple(one.span for one in own) if has_others else ()

    def hidden_in_map(
        self, rule: BlindingRule, axes: Sequence[BlindingRule], category: str
    ) -> tuple[Ranges, Ranges]:
        """Return the ranges along x and along y in which a two-dimensional variable shows no data.

        If a category has blinded events, it shows data only if one axis is the only blinded
        variable. Otherwise a 1D plot minus the visible part of the 2D one would count such events.
        """
        if category in rule.ranges or any(a.ranges and a.name not in self.variables for a in axes):
            return _EVERYTHING, ()
        present = self._ranges_in(category)
        x, y = (
            merged_ranges(r.span for r in present if r.rule.expression == axis.expression)
            for axis in axes
        )
        blinded = {one.rule.expression for one in present}
        if category in rule.unblinded or any(blinded <= {axis.expression} for axis in axes):
            return x, y
        return _EVERYTHING, ()

    def notes(self) -> list[str]:
        """Name the categories that are blinded only because they include the edge of a range."""
        found = []
        for category in self.categories:
            present = self._ranges_in(category)
            if not any(self._overlap(category, one, one.past_edge) for one in present):
                value, edge = present[0].rule.expression.text, f"{present[0].span[0]:g}"
                found.append(
                    f"the category {category} shows no data, since it includes {value} == {edge}, "
                    f"which is blinded. Cut on {value} < {edge}, or its opposite {value} >= {edge}."
                )
        return found

    def _unprotected(
        self, rule: BlindingRule, category: str, others: list[_BlindedRange]
    ) -> Ranges:
        """Find what a variable must hide, beyond its own ranges, to protect other blinded counts.

        A count stays unknown as long as some of its events are in no visible bin. The cuts of the
        categories divide the variable's axis into intervals whose totals can be compared with other
        plots, so each interval that holds blinded events needs a hidden part.
        """
        term = rule.expression
        bounds: set[Bound] = {(-inf, 0), (inf, 1)}
        for other, edges in self._cut_values.items():
            if other == term:
                bounds |= edges
            elif other.names & term.names:
                return _EVERYTHING
        hidden = []
        for low, high in pairwise(sorted(bounds)):
            interval = between(term, low, high)
            parts = ((max(low, (a, 0)), min(high, (b, 0))) for a, b in rule.ranges[category])
            if any(_has_value(*part, rule.may_be_integer) for part in parts):
                continue
            if any(self._overlap(category, one, interval) for one in others):
                hidden.append(_covering(low, high))
        return tuple(hidden)

    def _ranges_in(self, category: str) -> list[_BlindedRange]:
        """List the blinded ranges that may have events in a category."""
        if category not in self._by_category:
            self._by_category[category] = [r for r in self._ranges if self._overlap(category, r)]
        return self._by_category[category]

    def _overlap(
        self, category: str, blinded: _BlindedRange, also: Condition | None = None
    ) -> bool:
        cut = self._conditions[category] & (also or Condition())
        # The category's own blinding comes first, since that usually settles it.
        if category in blinded.events and (cut & blinded.events[category]).can_hold():
            return True
        return any((cut & events).can_hold() for events in blinded.events.values())

    @cached_property
    def _conditions(self) -> dict[str, Condition]:
        return {name: condition_of(parse(cut)) for name, cut in self._cuts.items()}

    @cached_property
    def _ranges(self) -> list[_BlindedRange]:
        found: dict[tuple[str, tuple[float, float]], _BlindedRange] = {}
        for rule in self._rules:
            for category, ranges in rule.ranges.items():
                for span in ranges:
                    one = found.setdefault((rule.name, span), _BlindedRange(rule, span, {}))
                    one.events[category] = self._conditions[category] & _within(rule, *span)
        return list(found.values())

    @cached_property
    def _cut_values(self) -> dict[Expression, set[Bound]]:
        """The blinded variables and the terms of all cuts, each with the values that are cut on."""
        values: dict[Expression, set[Bound]] = {rule.expression: set() for rule in self._rules}
        for condition in self._conditions.values():
            for term, intervals in condition.comparisons():
                values.setdefault(term, set()).update(*intervals)
        return values


def _within(rule: BlindingRule, low: float, high: float) -> Condition:
    """Return the cut that selects a range. The range from -inf to inf includes NaN values too."""
    if (low, high) == _EVERYTHING[0]:
        return Condition()
    return between(rule.expression, (low, 0), (high, int(high == inf)))


def _has_value(low: Bound, high: Bound, whole: bool) -> bool:
    """Tell whether a number, or with `whole` a whole number, lies between two bounds."""
    if whole and abs(low[0]) < inf:
        low = (floor(low[0]) + 1 if low[1] else ceil(low[0]), 0)
    return low < high


def _covering(low: Bound, high: Bound) -> tuple[float, float]:
    """Return the range that covers an interval. It is widened if its upper end must be included."""
    return low[0], high[0] + high[1] * 1e-6 * max(1.0, abs(high[0]))
