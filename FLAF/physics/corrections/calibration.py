"""Jet energy corrections (JEC) and resolution smearing (JER) from JME's files, on flat arrays."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.lookups import Lookup
from FLAF.physics.corrections.tables import Correction, correction_in
from FLAF.physics.events.arrays import Values, numbers_of
from FLAF.physics.kernels.kinematics import delta_r2
from FLAF.physics.kernels.lists import Array, Floats, Lists, Mask
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.kernels.random import normal_numbers

# A generated jet matches within half the jet radius, and within this many resolutions in pt.
MATCH_DELTA_R = 0.2
MATCH_SIGMAS = 3.0
# In GeV. Smearing stops here, so that a jet never turns around.
MIN_PT = 0.01

ALL_LEVELS = "L1L2L3Res"
RESIDUAL_LEVEL = "L2L3Residual"
# JME's rules for Run 3. A jet in this range of |eta| is smeared only if it has a generated match.
RUN3_START = 2022
HORN_ETA = (2.5, 3.0)
# In this year's data and range of |eta|, jets below FROZEN_PT get the residual at FROZEN_PT.
FROZEN_YEAR, FROZEN_ETA, FROZEN_PT = 2024, (2.0, 2.5), 30.0
# The data's year comes after `UL` or `Prompt`, as in Summer24Prompt25, or else after the season.
_YEARS = (r"(?:UL|Prompt)(\d\d)", r"(?:Spring|Summer|Fall|Autumn|Winter)(\d\d)")


@dataclass(frozen=True)
class JetTags:
    """Names the jet corrections to apply, which JME calls `<tag>_<level>_<algorithm>`.

    Args:
        file: JME's `jet_jerc.json.gz`.
        jec, jer: The tags of the energy corrections, and of the resolution for smearing.
        algorithm: The kind of jet, as the file names it.
        year: The year of data taking. By default it is read from the tags.
    """

    file: str | Path
    jec: str
    jer: str | None = None
    algorithm: str = "AK4PFPuppi"
    year: int | None = None

    @property
    def data_year(self) -> int:
        """The year that decides which of JME's rules apply; 0 if it is not known."""
        found = (re.search(year, tag or "") for tag in (self.jec, self.jer) for year in _YEARS)
        return self.year or next((2000 + int(match[1]) for match in found if match), 0)


class FlatJets:
    """The jets of one collection, of all events end to end."""

    def __init__(self, events: Any, collection: str) -> None:
        self.events = events
        self._collection = collection
        self.lists = cast(Lists, self._numbers("eta").lists)

    def __contains__(self, field: str) -> bool:
        return f"{self._collection}_{field}" in self.events

    def __getitem__(self, field: str) -> Array:
        """Return a field of all jets. The array is shared, and must not be changed."""
        return self._numbers(field).data

    def of_event(self, values: Any) -> Array:
        """Return for each jet the value of its event."""
        return np.asarray(values)[self.lists.parents]

    def branches(self, **fields: Floats) -> dict[str, Any]:
        """Return new flat values of `fields` as the dict of branches that a shift returns."""
        return {
            f"{self._collection}_{field}": Values(Numbers(values, self.lists))
            for field, values in fields.items()
        }

    def _numbers(self, field: str) -> Numbers:
        name = f"{self._collection}_{field}"
        numbers = numbers_of(self.events[name])
        if numbers is None or numbers.lists is None:
            raise AnalysisError(f"{name} must hold a list of numbers per event.")
        return numbers


@dataclass(frozen=True)
class Calibration:
    """The corrections that `tags` names, for one collection of jets."""

    jets: FlatJets
    tags: JetTags
    clamp: bool
    counted: bool = True

    def corrected(self, raw: Floats) -> Floats:
        """Return the pt after all levels of correction."""
        pt = raw * self.energy(ALL_LEVELS, raw)
        if not self.jets.events.is_data or self.tags.data_year != FROZEN_YEAR:
            return pt
        near = np.flatnonzero(self._within(FROZEN_ETA))
        uncounted, before = replace(self, counted=False), raw[near]
        for level in ("L1FastJet", "L2Relative", "L3Absolute"):
            before = before * uncounted.energy(level, before, near)
        soft = before < FROZEN_PT
        residual = uncounted.energy(RESIDUAL_LEVEL, np.full(soft.sum(), FROZEN_PT), near[soft])
        pt[near[soft]] = before[soft] * residual
        return pt

    def energy(self, level: str, pt: Floats, among: Any = slice(None)) -> Floats:
        """Evaluate a JEC level or uncertainty source for the jets `among`, whose pt is `pt`."""
        return self._evaluate(self.tags.jec, level, pt, among)

    def smearing(self, pt: Floats, signs: tuple[int, ...]) -> list[Floats]:
        """Return the factor on the corrected pt for each sign: 0 is nominal, +1 up and -1 down.

        A matched jet's difference from the generated pt is scaled; other jets get Gaussian noise.
        """
        if self.tags.jer is None:
            raise AnalysisError(
                "Smearing needs JetTags(jer=...) for simulation. To skip it, pass smear=False."
            )
        resolution = self._evaluate(self.tags.jer, "PtResolution", pt)
        offset = 1 - self._generated_pt() / pt
        matched = np.abs(offset) < MATCH_SIGMAS * resolution
        seeds = self.jets.of_event(self.jets.events.identity)
        noise = resolution * normal_numbers(seeds, self.jets.lists.positions)
        if self.tags.data_year >= RUN3_START:
            noise[self._within(HORN_ETA)] = 0
        factors = []
        for scale in self._resolution_scales(self.tags.jer, pt, signs):
            widening = np.sqrt(np.maximum(scale**2 - 1, 0))
            change = np.where(matched, (scale - 1) * offset, widening * noise)
            factors.append(np.maximum(1 + change, MIN_PT / pt))
        return factors

    def _resolution_scales(self, tag: str, pt: Floats, signs: tuple[int, ...]) -> list[Floats]:
        if "systematic" in self._table(tag, "ScaleFactor").inputs:
            keys = (("nom", "up", "down")[sign] for sign in signs)
            return [self._evaluate(tag, "ScaleFactor", pt, systematic=key) for key in keys]
        # Since June 2026, JME's files hold the relative uncertainty in a correction of its own.
        scale = self._evaluate(tag, "ScaleFactor", pt)
        uncertainty = self._evaluate(tag, "SFUncertainty", pt) if any(signs) else 0.0
        return [scale * (1 + sign * uncertainty) for sign in signs]

    def _within(self, eta: tuple[float, float]) -> Mask:
        distance = np.abs(self.jets["eta"])
        return np.asarray((distance > eta[0]) & (distance < eta[1]))

    def _table(self, tag: str, level: str) -> Correction:
        name = f"{tag}_{level}_{self.tags.algorithm}"
        return correction_in(self.jets.events, self.tags.file, name)

    def _evaluate(
        self, tag: str, level: str, pt: Floats, among: Any = slice(None), **texts: str
    ) -> Floats:
        jets, events, table = self.jets, self.jets.events, self._table(tag, level)
        if not (finite := np.isfinite(pt)).all():
            # Now and then a jet's pt is not finite. It gets NaN, and so passes no cut.
            values, among = np.full(len(pt), np.nan), np.arange(jets.lists.size)[among][finite]
            values[finite] = self._evaluate(tag, level, pt[finite], among, **texts)
            return values
        fields = {"JetEta": "eta", "JetPhi": "phi", "JetA": "area"}
        rho = "fixedGridRhoFastjetAll"
        branches = {"run": "run", "Rho": rho if rho in events else f"Rho_{rho}"}
        if not texts.keys() <= table.inputs.keys() <= {"JetPt", *fields, *branches, *texts}:
            raise AnalysisError(
                f"{table.name!r} takes {', '.join(table.inputs)}, which is not the usual form of "
                "that jet correction. Apply it with corrections.lookup."
            )
        inputs = {"JetPt": pt}
        for name in table.inputs:
            if name in fields:
                inputs[name] = jets[fields[name]][among]
            elif name in branches:
                inputs[name] = jets.of_event(events[branches[name]])[among]
        lookup = Lookup(events, table, self.clamp, counted=self.counted, offers_default=False)
        return lookup.flat({**inputs, **texts}, len(inputs["JetPt"]))

    def _generated_pt(self) -> Floats:
        """Return the pt of each jet's generated match, or NaN if there is none nearby."""
        jets, generated = self.jets, FlatJets(self.jets.events, "GenJet")
        index, counts = jets["genJetIdx"], generated.lists.counts
        # NanoAOD keeps the index of a generated jet that was too soft to be stored.
        linked = np.flatnonzero((index >= 0) & (index < jets.of_event(counts)))
        slots = (jets.of_event(generated.lists.starts) + index)[linked]
        distance2 = delta_r2(
            jets["eta"][linked],
            jets["phi"][linked],
            generated["eta"][slots],
            generated["phi"][slots],
        )
        pt = np.full(len(index), np.nan)
        pt[linked] = np.where(distance2 < MATCH_DELTA_R**2, generated["pt"][slots], np.nan)
        return pt
