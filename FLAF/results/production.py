"""`open_results`, and the `Results` that it returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import awkward as ak
import hist

from FLAF.config.analysis import check_name, find_analysis, known_eras
from FLAF.config.records import Overrides
from FLAF.engine.core.graph import Unit, UnitId, closure
from FLAF.engine.records.receipts import read_receipt
from FLAF.engine.records.workspace import Workspace
from FLAF.engine.storage.locations import open_file
from FLAF.errors import FlafError, UsageError, suggest
from FLAF.physics.histograms.efficiency import CategoryPair, Efficiency
from FLAF.physics.histograms.eras import EraFiles
from FLAF.physics.histograms.results import Histograms
from FLAF.physics.histograms.settings import View
from FLAF.physics.tables.formats import Table
from FLAF.registry.steps import FITS, LIMITS, MERGED_HISTOGRAMS, PLOTS, TABLES
from FLAF.results.events import read_events
from FLAF.status import reading
from FLAF.status.reading import require_current
from FLAF.status.versions import eras_with_work, known_versions
from FLAF.steps import histograms, presentation, sharing, summing
from FLAF.steps.old_tuples import refuse_old_pdf
from FLAF.steps.planning.plan import Plan, Request, split_eras
from FLAF.steps.processes import estimated_in_only_one
from FLAF.steps.statistics import fits

Names = str | Sequence[str]


def open_results(
    version: str,
    *,
    analysis: str | Path | None = None,
    eras: Names = (),
    test: int | None = None,
    model: str | None = None,
    user_custom: str | None = None,
    customisations: str = "",
    ana_tuple_version: str | None = None,
    ana_cache_version: str | None = None,
    allow_stale: bool = False,
) -> "Results":
    """Open a production for reading. Nothing is written or run.

    Args:
        version: The production's version.
        analysis: The analysis folder. By default $ANALYSIS_PATH, or the nearest one.
        eras: The eras that were run together. By default all that have work in the version.
        test, model, user_custom, customisations, ana_tuple_version, ana_cache_version: The options
            that the production was run with.
        allow_stale: Whether to read stale results with a warning, instead of raising NotCurrent.

    Returns:
        The `Results`, whose methods read tuples, histograms, tables, limits and fits.
    """
    root = find_analysis() if analysis is None else Path(analysis).expanduser().resolve()
    if not (root / "config/global.yaml").is_file():
        raise UsageError(f"{root} is no analysis folder: it has no config/global.yaml.")
    workspace = Workspace(root, check_name("version", version), test)
    worked = tuple(era for era in eras_with_work(workspace) if era in known_eras(root))
    if not eras and not worked:
        raise UsageError(
            f"Version {workspace.prefix} has not been run in {root}."
            f"{suggest(version, set(known_versions(root)) - {version})} "
            "To read what was run from another folder, give eras=."
        )
    request = Request(
        _eras(eras) or worked,
        version,
        test,
        Overrides(user_custom, customisations, model),
        ana_tuple_version=ana_tuple_version,
        ana_cache_version=ana_cache_version,
    )
    Plan(root, request, read_only=True)  # so that a faulty option is reported here
    return Results(root, request, allow_stale)


@dataclass(frozen=True)
class Results:
    """The results of a production, from `open_results`.

    Each call checks the analysis and the storage again, and raises NotCurrent for a result that is
    missing or stale.
    """

    analysis: Path
    request: Request
    allow_stale: bool

    def tuples(
        self,
        era: str,
        sample: str,
        columns: Names,
        *,
        shift: str | None = None,
        unblind: bool = False,
    ) -> ak.Array:
        """Return the selected events of a process or dataset, with their final `weight`.

        Args:
            era: One era.
            sample: The name of a process or of a dataset.
            columns: The columns to read.
            shift: A variation, which rows, columns and weights all follow. By default the nominal.
            unblind: Needed to read data if the analysis blinds anything.

        Returns:
            An array with one record per event, whose fields are `columns` and `weight`.
        """
        plan, era = self._plan(era)
        return read_events(plan, era, sample, _names(columns), shift, unblind, self.allow_stale)

    def histograms(
        self,
        era: Names,
        variable: str,
        *,
        shift: str | None = None,
        categories: Names = (),
        processes: Names = (),
        as_plotted: bool = False,
        unblind: bool = False,
    ) -> dict[str, dict[str, hist.Hist]]:  # type: ignore[type-arg]
        """Return a variable's merged histograms.

        Args:
            era: One era, or several to add up.
            variable: Its name in plot/histograms.yaml.
            shift: A variation, such as "pileupUp". By default the nominal.
            categories: Those to load; by default all.
            processes: Those to load; by default all.
            as_plotted: Whether to apply `x_rebin` and `overflow`.
            unblind: Whether to show all data. Otherwise data is NaN in the blinded bins.

        Returns:
            The histograms as `result[category][process]`.
        """
        plan, era = self._plan(era)
        wanted, found = _names(processes), {}
        with self._merged_files(plan, era, variable, wanted, shift) as files:
            known = presentation.categories_of(plan, era, variable)
            chosen = _require_names(variable, "category", _names(categories), known)
            for category in chosen or known:
                view = presentation.view_of(plan, era, variable, category)
                view = replace(view, blind=(), y_blind=(), protecting=()) if unblind else view
                eras = files.read(None if view.protecting else wanted or None, [category])
                total = eras.each(partial(_viewed, category, view, as_plotted)).total()
                found[category] = {
                    name: total.to_hist(category, name, shift or "")
                    for name in total.processes
                    if name in wanted or not wanted
                }
        return found

    def efficiency(
        self,
        era: Names,
        variable: str,
        numerator: str,
        denominator: str,
        processes: Names,
        *,
        shift: str | None = None,
        unblind: bool = False,
    ) -> Efficiency:
        """Return the fraction of one category's events that are also in another, in plotted bins.

        Args:
            era: One era, or several to add up.
            variable: The variable along whose bins the efficiency is worked out.
            numerator: The category of the events that pass.
            denominator: The category of all events. It must contain the numerator.
            processes: One process, or several to add up.
            shift: A variation, such as "pileupUp". By default the nominal.
            unblind: Whether to show all data. Otherwise it is NaN in the blinded bins.

        Returns:
            The efficiency in each bin, with the ends of its central 68% interval.
        """
        plan, era = self._plan(era)
        pair, names = (numerator, denominator), _names(processes)
        if not names or plan.config(era).variable(variable).y:
            raise UsageError("efficiency() takes a variable of one dimension, and some process.")
        for config in presentation.configs_of(plan, era):
            for name in sorted(set(names).intersection(estimated_in_only_one(config, pair))):
                raise UsageError(
                    f"{name} is estimated from data in only one of {numerator} and {denominator}, "
                    "so it has no efficiency. Leave it out."
                )
        with self._merged_files(plan, era, variable, names, shift) as files:
            known = presentation.categories_of(plan, era, variable)
            _require_names(variable, "category", pair, known)
            view = presentation.common_view(plan, era, variable, pair)
            view = replace(view, blind=(), protecting=()) if unblind else view
            eras = files.read(None if view.protecting else names, pair)
            both = CategoryPair.of(eras, numerator, denominator, view)
        variations = both.numerator.known_variations()
        _require_names(variable, "variation", [shift] if shift else [], variations)
        return both.efficiency(names, shift or "")

    def yields(self, era: Names) -> Table:
        """Return the table of event yields.

        Args:
            era: One era, or several that were run together.

        Returns:
            A table with cells `rows[process][category]`. A blinded cell's `value` is None.
        """
        return self._table(era, "yields")

    def cutflow(self, era: Names) -> Table:
        """Return the table of the yields after each cut.

        Args:
            era: One era, or several that were run together.

        Returns:
            A table with cells `rows[cut][process]`. A blinded cell's `value` is None.
        """
        return self._table(era, "cutflow")

    def limits(self, era: Names = ()) -> dict[str, dict[str, Any]]:
        """Return the upper limits on the strength of each signal.

        Args:
            era: The era or eras that the limits were computed for. By default all opened eras.

        Returns:
            The content of each signal's limit.json, by the signal's name.
        """
        plan, era = self._plan(era or self.request.eras)
        *units, _summary = plan.units(LIMITS, era)
        refuse_old_pdf(plan, closure(units).values())
        require_current(plan, units, LIMITS, f"The limits of {era}", self.allow_stale)
        return {unit.id.key: reading.read_json(plan, unit) for unit in units}

    def fits(self, era: Names = ()) -> dict[str, dict[str, Any]]:
        """Return the fit results of each signal.

        Args:
            era: The era or eras that were fitted together. By default all opened eras.

        Returns:
            The content of each signal's fit.json, by the signal's name.
        """
        plan, era = self._plan(era or self.request.eras)
        units = [u for u in plan.units(FITS, era) if u.outputs[0].name == fits.RESULTS]
        refuse_old_pdf(plan, closure(units).values())
        require_current(plan, units, FITS, f"The fits of {era}", self.allow_stale)
        return {unit.id.key: reading.read_json(plan, unit) for unit in units}

    @contextmanager
    def _merged_files(
        self, plan: Plan, era: str, variable: str, processes: Sequence[str], shift: str | None
    ) -> Iterator[EraFiles]:
        """Open a variable's merged files. Raise if they are not current or lack a process."""
        try:
            units = summing.needs(plan, era, variable)
            apart = histograms.dataset_mergers(plan, era, variable)
            task = f"{PLOTS} over these eras" if apart else MERGED_HISTOGRAMS
            what = f"The histograms of {variable} in {era}"
            require_current(plan, units, task, what, self.allow_stale, depth=2)
        except FlafError as error:
            others = set(histograms.configured_variables(plan, era))
            hint = "" if variable in others else suggest(variable, others)
            raise type(error)(f"{error}{hint}") from None
        if shift:
            refuse_old_pdf(plan, closure(units).values(), shift)
        with summing.opened(_merged(plan, units), sharing.overlaps(plan, era)) as files:
            stored = [name for file in files.merged.values() for name in file.processes]
            _require_names(variable, "process", processes, stored)
            yield files
        reading.confirm_unchanged(plan, units)

    def _table(self, era: Names, stem: str) -> Table:
        plan, era = self._plan(era)
        (unit,) = plan.units(TABLES, era)
        if stem == "yields":
            refuse_old_pdf(plan, closure([unit]).values())
        what = f"The tables of {era}"
        require_current(plan, [unit], TABLES, what, self.allow_stale, depth=1)
        return reading.read_table(plan, unit, stem)

    def _plan(self, era: Names) -> tuple[Plan, str]:
        """Return a new plan, since the analysis may have been edited, and the eras as "A+B"."""
        eras, known = _eras(era), self.request.eras
        for name in eras or ("",):
            if name not in known:
                hint = suggest(name, known) or f" They have: {', '.join(known)}."
                raise UsageError(f"These results have no era {name!r}.{hint}")
        return Plan(self.analysis, self.request, read_only=True), "+".join(sorted(eras))


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _require_names(
    variable: str, kind: str, names: Sequence[str], known: Sequence[str]
) -> Sequence[str]:
    """Return the names, after checking that a variable's histograms have them all."""
    for name in names:
        if name not in known:
            near = suggest(name, known)
            raise UsageError(f"The histograms of '{variable}' have no {kind} '{name}'.{near}")
    return names


def _eras(eras: Names) -> tuple[str, ...]:
    texts = eras.split(",") if isinstance(eras, str) else eras
    names = (name.strip() for text in texts for name in split_eras(text))
    return tuple(dict.fromkeys(filter(None, names)))


def _merged(plan: Plan, units: Sequence[Unit]) -> Iterator[tuple[UnitId, Path | BinaryIO, Any]]:
    for unit in units:
        (place,) = unit.outputs
        facts = read_receipt(plan.records.listings.receipts(unit)[0]).facts
        yield unit.id, open_file(place), facts


def _viewed(category: str, view: View, as_plotted: bool, merged: Histograms) -> Histograms:
    if as_plotted:
        return merged.shown(category, view)
    return merged.only([category]).blinded_for(view)
