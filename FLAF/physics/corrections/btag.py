"""b-tag scale factors from BTV's files: the shape method, and fixed working points."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.lookups import Lookup
from FLAF.physics.corrections.tables import Correction, correction_in
from FLAF.physics.events.arrays import numbers_of
from FLAF.physics.kernels.lists import Array, Floats, Mask
from FLAF.physics.producer.api import Varied
from FLAF.physics.producer.view import shifts_of

CENTRAL = "central"
LIGHT, CHARM = 0, 4
SHAPE_SOURCES = ("hf", "lf", "hfstats1", "hfstats2", "lfstats1", "lfstats2", "cferr1", "cferr2")


class _TaggedJets:
    """The jets of all events end to end, with the inputs that BTV's corrections take."""

    def __init__(self, events: Any, jets: Any, clamp: bool) -> None:
        self._events, self._clamp = events, clamp
        pt = numbers_of(jets.pt)
        if pt is None or pt.lists is None or pt.valid is not None:
            raise AnalysisError("The jets must be a list per event, without None.")
        self.lists = pt.lists
        self.flavour = self.flat(jets.hadronFlavour, "hadronFlavour")
        self._inputs = {"pt": pt.data, "abseta": np.abs(self.flat(jets.eta, "eta"))}
        self._inputs["flavor"] = self.flavour

    def flat(self, values: Any, name: str) -> Array:
        """Return the values of all jets end to end. Raise unless there is one for each jet."""
        numbers = numbers_of(values)
        if numbers is None or numbers.valid is not None or not self.lists.same(numbers.lists):
            raise AnalysisError(f"{name} must have one value for each of the jets.")
        return numbers.data

    def look_up(self, table: Correction, key: str, among: Mask, **more: Any) -> Floats:
        """Return the scale factors of the jets `among`, under the variation `key`."""
        inputs = self._inputs | more | {"systematic": key}
        if not table.inputs.keys() <= inputs.keys():
            raise AnalysisError(
                f"{table.name!r} takes {', '.join(table.inputs)}, so it is not a b-tag scale "
                "factor for this method."
            )
        table.require_variation("systematic", key)
        inputs = {k: one if isinstance(one, str) else one[among] for k, one in inputs.items()}
        lookup = Lookup(
            self._events, table, self._clamp, counted=key == CENTRAL, offers_default=False
        )
        return lookup.flat(inputs, int(among.sum()))

    def weight(
        self, central: Floats, sources: Mapping[str, Callable[[str], tuple[Mask, Floats]]]
    ) -> Varied:
        """Return the product over each event's jets, with its variations.

        Each of `sources` takes "up" or "down", and gives the jets that vary and their factors.
        """

        def varied(name: str, way: str) -> Floats:
            among, changed = sources[name](way)
            factors = central.copy()
            factors[among] = changed
            return self._product(factors)

        pairs = {n: (partial(varied, n, "up"), partial(varied, n, "down")) for n in sources}
        return Varied(self._product(central), sources=pairs)

    def _product(self, factors: Floats) -> Floats:
        result = np.ones(len(self.lists))
        np.multiply.at(result, self.lists.parents, factors)
        return result


def btag_shape(
    events: Any,
    file: str | Path,
    name: str,
    jets: Any,
    discriminant: Any,
    *,
    sources: Sequence[str] = SHAPE_SOURCES,
    shifts: Mapping[str, str] | None = None,
    prefix: str = "btag",
    clamp: bool = False,
) -> Varied | float:
    """Reweight the distribution of the tagger's discriminant.

    Args:
        events: The function's `events`.
        file: BTV's `btagging.json.gz`.
        name: The correction, such as "deepJet_shape".
        jets: The selected jets, tagged or not, with `pt`, `eta` and `hadronFlavour`.
        discriminant: The tagger's output for each of them.
        sources: The uncertainties. Each is named `<prefix>_<source>`.
        shifts: The file's source to use under each shift, as in {"JES_Total": "jes"}. By default
            each shift of `calibrate_jets` takes the source of its name, if the file has one.
        prefix: The start of the variations' names.
        clamp: Whether jets outside the file's bins take the nearest bin.

    Returns:
        The product over the jets, with its variations; 1 for data.
    """
    if events.is_data:
        return 1.0
    table, all_jets = correction_in(events, file, name), _TaggedJets(events, jets, clamp)
    scores = all_jets.flat(discriminant, "discriminant")
    look_up = partial(all_jets.look_up, table, discriminant=scores)
    charm = all_jets.flavour == CHARM
    central = look_up(CENTRAL, np.ones(len(charm), np.bool_))
    for shift, source in (_jes_sources(events, table) if shifts is None else shifts).items():
        signs = events.shift_sign(shift)[all_jets.lists.parents]
        for sign, way in ((1, "up"), (-1, "down")):
            among = (signs == sign) & ~charm
            central[among] = look_up(f"{way}_{source}", among)

    def varied(source: str, way: str) -> tuple[Mask, Floats]:
        # The sources cferr are for charm jets alone, and all others for the other flavours.
        among = charm if source.startswith("cferr") else ~charm
        return among, look_up(f"{way}_{source}", among)

    return all_jets.weight(central, {f"{prefix}_{one}": partial(varied, one) for one in sources})


def _jes_sources(events: Any, table: Correction) -> dict[str, str]:
    """Map each JES shift to its source in the b-tag file. Shifts without one are left out."""
    found, keys = {}, table.keys("systematic")
    for shift in (name for name in shifts_of(events) if name.startswith("JES_")):
        own = shift.removeprefix("JES_").removeprefix("Regrouped_")
        source = "jes" if own == "Total" else f"jes{own}"
        if f"up_{source}" in keys:
            found[shift] = source
        else:
            events.count(f"{table.name}: central under {shift}, for want of {source}", len(events))
    return found


def btag_working_point(
    events: Any,
    file: str | Path,
    jets: Any,
    *,
    heavy: str,
    light: str,
    working_point: str,
    tagged: Any,
    efficiency: Any,
    sources: Sequence[str] = ("correlated", "uncorrelated"),
    prefix: str = "btag",
    clamp: bool = False,
) -> Varied | float:
    """Weight events for a cut on the tagger, by BTV's method 1a.

    A tagged jet gives its scale factor SF, and any other (1 - SF x efficiency) / (1 - efficiency).

    Args:
        events: The function's `events`.
        file: BTV's `btagging.json.gz`.
        jets: The selected jets, tagged or not, with `pt`, `eta` and `hadronFlavour`.
        heavy: The correction for b and c jets, such as "deepJet_comb".
        light: The correction for other jets, such as "deepJet_light".
        working_point: As the file names it, such as "M".
        tagged: For each jet, whether it passes the working point.
        efficiency: For each jet, the probability of being tagged in the simulation.
        sources: The uncertainties. Each is named `<prefix>_bc_<source>` and
            `<prefix>_light_<source>`. The source "total" stands for the file's `up` and `down`.
        prefix: The start of the variations' names.
        clamp: Whether jets outside the file's bins take the nearest bin.

    Returns:
        The product over the jets, with its variations; 1 for data.
    """
    if events.is_data:
        return 1.0
    all_jets = _TaggedJets(events, jets, clamp)
    passed, chance = all_jets.flat(tagged, "tagged") != 0, all_jets.flat(efficiency, "efficiency")
    if bad := np.count_nonzero(~passed & ~((chance >= 0) & (chance < 1))):
        raise AnalysisError(
            f"The efficiency is NaN, negative or not below 1 for {bad} jet(s) that are not tagged. "
            "Make the map from these same jets, or use wider bins."
        )
    groups = {"bc": (heavy, all_jets.flavour != LIGHT), "light": (light, all_jets.flavour == LIGHT)}

    def factors(group: str, key: str) -> Floats:
        name, among = groups[group]
        table = correction_in(events, file, name)
        scale = all_jets.look_up(table, key, among, working_point=working_point)
        missed = ~passed[among]
        own = chance[among][missed]
        # No scale factor can make a jet more than certain to be tagged.
        scale[missed] = np.maximum(1 - scale[missed] * own, 0) / (1 - own)
        return scale

    central = np.ones(len(passed))
    for group, (_, among) in groups.items():
        central[among] = factors(group, CENTRAL)

    def varied(group: str, source: str, way: str) -> tuple[Mask, Floats]:
        return groups[group][1], factors(group, way if source == "total" else f"{way}_{source}")

    return all_jets.weight(
        central,
        {f"{prefix}_{group}_{s}": partial(varied, group, s) for group in groups for s in sources},
    )
