"""Applies the checks of merging and of datacards to what the trials have filled.

Those steps need every dataset, so no trial runs them. What they refuse can still depend on the
analyst's code: on the names of its systematics, say, or on whether a column is a list.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from FLAF.physics.statistics import checks
from FLAF.physics.statistics.settings import CardSettings, ChannelSettings
from FLAF.status.stages import Stages
from FLAF.steps import plot_options
from FLAF.steps.planning.plan import Plan
from FLAF.steps.processes import added_systematics
from FLAF.steps.trial.running import Tried


def late_checks(
    plan: Plan, stages: Stages, results: Sequence[Tried], complete: bool
) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each check with its era. `complete` says that every dataset was tried."""
    filled = [(tried.sample, tried.filled) for tried in results if tried.filled]
    of_dataset = {(sample.era, sample.dataset): found.systematics for sample, found in filled}
    systematics: dict[tuple[str, str], list[str]] = {}
    for config in map(plan.config, dict.fromkeys(sample.era for sample, _ in filled)):
        for process in config.processes:
            datasets = sorted(config.datasets_of(process))
            own = (name for one in datasets for name in of_dataset.get((config.era, one), ()))
            every = [*own, *added_systematics(config, process)]
            systematics[config.era, process] = list(dict.fromkeys(every))
    per_object = {name for _, found in filled for name in found.per_object}
    shared = {(sample.era, *pair) for sample, found in filled for pair in found.shared}

    def share(era: str, channel: ChannelSettings, category: str) -> bool:
        return (era, channel.category, category) in shared

    for era, pair in sorted({(s.era, one) for s, found in filled for one in found.uncontained}):
        from FLAF.physics.histograms.efficiency import refuse_uncontained

        yield era, partial(refuse_uncontained, era, *pair)
    known_in_full = complete and len(filled) == len(results)
    for era in plan.eras if filled else ():
        yield era, partial(_check_histogram_names, era, systematics)
        if known_in_full and plan.config(era).settings.fills_variations:
            # A systematic may belong to one era, so it is enough that some era has it.
            names = {name for own in systematics.values() for name in own}
            yield era, partial(plot_options.check_systematics_exist, plan, era, names)
    recipes = (unit.recipe for unit in stages.all_units() if unit.recipe and filled)
    cards = [recipe.settings for recipe in recipes if isinstance(recipe.settings, CardSettings)]
    era = plan.combined_era
    for card in cards[:1]:
        yield era, partial(checks.check_one_value_per_event, card, per_object)
        yield era, partial(checks.check_disjoint, card.channels, share)
        yield era, partial(checks.check_names, card, systematics)
        if known_in_full:
            yield era, partial(checks.check_shapes_exist, card, systematics)
    for card in cards[1:]:
        yield era, partial(checks.check_names, checks.signal_alone(card), systematics)


def _check_histogram_names(era: str, systematics: checks.Systematics) -> None:
    from FLAF.physics.histograms.merged_file import claim_names

    owners: dict[str, str] = {}
    for (own_era, process), names in systematics.items():
        if own_era == era:
            varied = (name + way for name in names for way in ("Up", "Down"))
            claim_names(process, ["", *varied], owners)
