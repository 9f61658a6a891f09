"""Yields by process and category, and weighted cutflows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from math import fsum, sqrt

import numpy as np

from FLAF.physics.histograms.results import Floats, Histograms, Sums
from FLAF.physics.histograms.settings import Overlap, Part
from FLAF.physics.histograms.uncertainty import estimate, total
from FLAF.physics.tables.formats import BLINDED, SELECTION, Cell, Table
from FLAF.physics.tuples.normalisation import CutYield

# With a space, it cannot be the name of a process.
TOTAL = "Total background"

# "data", "background" or "signal" by process, in the order to list them.
Roles = Mapping[str, str]


def event_yields(
    title: str, shown: Mapping[str, Histograms], roles: Roles, blinded: Collection[str]
) -> Table:
    """Tabulate the events by process and category, whatever the variable's value.

    `shown` has `Histograms.shown` of any one variable for each category. `blinded` names the
    categories whose data is hidden.
    """
    notes = next(iter(shown.values())).notes
    return _by_process(title, shown, roles, blinded, lambda sums: sums.yields[0], notes)


def histogram_yields(
    title: str, shown: Mapping[str, Histograms], roles: Roles, blinded: Collection[str]
) -> Table:
    """Tabulate the integrals of the histograms. The arguments are those of `event_yields`."""
    notes = [note for one in shown.values() for note in one.notes]
    for category, one in shown.items():
        counted = [s for s in one.processes.values() if not (s.is_data and category in blinded)]
        if nans := sum(int(sums.nans[0, 0]) for sums in counted):
            notes.append(f"In {category}, {nans} unweighted value(s) are NaN and in no bin.")
    return _by_process(title, shown, roles, blinded, lambda sums: sums.bins[0].sum(axis=1), notes)


def cutflow(
    title: str,
    datasets: Mapping[Part, Sequence[CutYield]],
    roles: Roles,
    blinded: bool,
    notes: tuple[str, ...] = (),
    overlaps: Sequence[Overlap] = (),
) -> Table:
    """Add up the cutflows of datasets, from any eras, into a table by cut and process.

    A cut that a dataset lacks, such as the golden JSON in simulation, lets all its events pass.
    Processes that divide a dataset each have all its events up to the last row, `SELECTION`.
    """
    cuts = _in_order([[row.name for row in flow] for flow in datasets.values()])
    cuts.sort(key=SELECTION.__eq__)
    flows = {part: _at_each(cuts, flow) for part, flow in datasets.items() if flow}

    rows: dict[str, dict[str, Cell]] = {cut: {} for cut in cuts}
    groups = list(_groups(roles, {part.process for part in datasets}))
    for name, members in groups:
        counted = _each_once({p: flow for p, flow in flows.items() if p.process in members})
        errors = _errors(counted, len(cuts))
        crossed = [
            (one.correlation, errors[one.first], errors[one.second])
            for one in overlaps
            if one.first.process in members and one.second.process in members
        ]
        own = list(counted.values())
        for at, cut in enumerate(cuts):
            left = [flow[at] for flow in own]
            events = sum(row.count for row in left)
            if roles.get(name) != "data":
                sumw, sumw2 = fsum(row.sumw for row in left), fsum(row.sumw2 for row in left)
                sumw2 += fsum(2 * rho * first[at] * second[at] for rho, first, second in crossed)
                rows[cut][name] = Cell(sumw, sqrt(sumw2), events=events)
            else:
                hidden = blinded and (at > 0 or _keeps_nearly_all(counted))
                rows[cut][name] = BLINDED if hidden else Cell(events, events=events)
    return Table(title, "Cut", tuple(name for name, _ in groups), rows, notes)


def _keeps_nearly_all(flows: Mapping[Part, list[CutYield]]) -> bool:
    """Tell whether the cuts keep over 90% of an era's data, so that the first row would unblind.

    A sum of eras must then hide that row too, or subtracting the other eras would reveal it.
    """
    surplus = defaultdict[str, float](float)
    for part, flow in flows.items():
        surplus[part.era] += flow[-1].count - 0.9 * flow[0].count
    return any(events > 0 for events in surplus.values())


def _each_once(flows: Mapping[Part, list[CutYield]]) -> dict[Part, list[CutYield]]:
    """Count a dataset that processes share only once, except in the last row, their selections."""
    seen, found = set(), {}
    for part, flow in sorted(flows.items(), key=lambda item: item[0].process):
        is_repeated = (part.era, part.dataset) in seen
        seen.add((part.era, part.dataset))
        nothing = [CutYield(row.name, 0, 0.0, 0.0) for row in flow[:-1]]
        found[part] = [*nothing, flow[-1]] if is_repeated else flow
    return found


def _errors(flows: Mapping[Part, list[CutYield]], cuts: int) -> dict[Part, Floats]:
    """Return the statistical error at each cut, of each dataset and of each whole process."""
    variances = defaultdict[Part, Floats](lambda: np.zeros(cuts))
    for part, flow in flows.items():
        for holder in {part, part.whole}:
            variances[holder] += [row.sumw2 for row in flow]
    return defaultdict(lambda: np.zeros(cuts), {p: np.sqrt(v) for p, v in variances.items()})


def _groups(roles: Roles, present: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the processes of each entry: backgrounds, their total, signals, data."""
    for role in ("background", "signal", "data"):
        names = [name for name in roles if roles[name] == role and name in present]
        yield from ((name, [name]) for name in names)
        if role == "background" and len(names) > 1:
            yield TOTAL, names


def _by_process(
    title: str,
    shown: Mapping[str, Histograms],
    roles: Roles,
    blinded: Collection[str],
    numbers: Callable[[Sums], Floats],
    notes: Sequence[str],
) -> Table:
    """Tabulate by process and category. `numbers` picks sumw and sumw2 for each variation."""
    rows: dict[str, dict[str, Cell]] = {}
    for category, one in shown.items():
        for name, members in _groups(roles, one.processes):
            sums = total(one, members)
            found, events = estimate(sums.variations, numbers(sums)), int(sums.shared[0, 0])
            if sums.is_data:
                hidden = category in blinded or np.isnan(found.value)
                cell = BLINDED if hidden else Cell(float(found.value), events=events)
            else:
                varied = sums.has_systematics
                up, down = (float(found.up), float(found.down)) if varied else (None, None)
                cell = Cell(float(found.value), float(found.stat), up, down, events)
            rows.setdefault(name, {})[category] = cell
    return Table(title, "Process", tuple(shown), rows, tuple(dict.fromkeys(notes)))


def _in_order(sequences: Sequence[Sequence[str]]) -> list[str]:
    """Merge lists of names, and keep the order of each unless they contradict one another.

    Where that leaves a choice, a name goes right after the one before it in its own list.
    """
    waiting: list[str] = []
    earlier = defaultdict[str, set[str]](set)
    for names in dict.fromkeys(map(tuple, sequences)):
        at = 0
        for number, name in enumerate(names):
            if name not in waiting:
                waiting.insert(at, name)
            at = waiting.index(name) + 1
            earlier[name].update(names[:number])
    merged = []
    while waiting:
        merged.append(next((n for n in waiting if earlier[n].isdisjoint(waiting)), waiting[0]))
        waiting.remove(merged[-1])
    return merged


def _at_each(cuts: Sequence[str], flow: Sequence[CutYield]) -> list[CutYield]:
    """Return a dataset's row for each of `cuts`. For a cut that it lacks, repeat the row before."""
    own = {row.name: at for at, row in enumerate(flow)}
    return [flow[at] for at in accumulate((own.get(cut, 0) for cut in cuts), max)]
