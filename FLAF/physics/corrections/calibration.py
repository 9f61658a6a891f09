"""The factors on a jet's energy, from a JERC file, for flat arrays of jets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.lookups import Lookup, table_in
from FLAF.physics.events.arrays import Values, numbers_of
from FLAF.physics.kernels.kinematics import delta_r2
from FLAF.physics.kernels.lists import Lists
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.kernels.random import normal_numbers

Floats = NDArray[np.float64]

# A generated jet matches within half the jet radius, and within this many resolutions in pt.
MATCH_DELTA_R = 0.2
MATCH_SIGMAS = 3.0
# In GeV. Smearing stops here, so that a jet never turns around.
MIN_PT = 0.01


@dataclass(frozen=True)
class JetTags:
    """Which corrections of a JERC file apply: their names are `<tag>_<level>_<algorithm>`."""

    file: str | Path
    jec: str
    jer: str | None = None
    algorithm: str = "AK4PFPuppi"


class FlatJets:
    """The jets of one collection, of all events end to end."""

    def __init__(self, events: Any, collection: str) -> None:
        self.events = events
        self._collection = collection
        self.lists = cast(Lists, self._numbers("eta").lists)

    def __contains__(self, field: str) -> bool:
        return f"{self._collection}_{field}" in self.events

    def __getitem__(self, field: str) -> NDArray[Any]:
        """Return a field of all jets. The array is shared, and must not be changed."""
        return self._numbers(field).data

    def of_event(self, values: Any) -> NDArray[Any]:
        """For each jet, its event's value."""
        return np.asarray(values)[self.lists.parents]

    def per_event(self, values: Floats) -> Any:
        """The values in lists, one per event."""
        return Values(Numbers(values, self.lists))

    def _numbers(self, field: str) -> Numbers:
        name = f"{self._collection}_{field}"
        numbers = numbers_of(self.events[name])
        if numbers is None or numbers.lists is None:
            raise AnalysisError(f"{name} must hold a list of numbers per event.")
        return numbers


@dataclass(frozen=True)
class Calibration:
    jets: FlatJets
    tags: JetTags
    clamp: bool
    counted: bool = True

    def energy(self, level: str, pt: Floats, among: Any = slice(None)) -> Floats:
        """A correction level at the raw pt, or an uncertainty source at the corrected pt."""
        return self._evaluate(self.tags.jec, level, pt, among)

    def smearing(self, pt: Floats, variations: tuple[str, ...]) -> list[Floats]:
        """The factor on the corrected pt for each of `nom`, `up` and `down` that is asked for.

        A jet with a generated match is moved away from it; any other by a random number.
        """
        if self.tags.jer is None:
            raise AnalysisError(
                "Smearing needs JetTags(jer=...) for simulation. To skip it, pass smear=False."
            )
        resolution = self._evaluate(self.tags.jer, "PtResolution", pt)
        offset = 1 - self._generated_pt() / pt
        matched = np.abs(offset) < MATCH_SIGMAS * resolution
        noise = resolution * self._normal_numbers()
        factors = []
        for variation in variations:
            scale = self._evaluate(self.tags.jer, "ScaleFactor", pt, systematic=variation)
            widening = np.sqrt(np.maximum(scale**2 - 1, 0))
            change = np.where(matched, (scale - 1) * offset, widening * noise)
            factors.append(np.maximum(1 + change, MIN_PT / pt))
        return factors

    def _evaluate(
        self, tag: str, level: str, pt: Floats, among: Any = slice(None), **texts: str
    ) -> Floats:
        jets, events = self.jets, self.jets.events
        table = table_in(events, self.tags.file, f"{tag}_{level}_{self.tags.algorithm}")
        fields = {"JetEta": "eta", "JetPhi": "phi", "JetA": "area"}
        rho = "fixedGridRhoFastjetAll"
        branches = {"run": "run", "Rho": rho if rho in events else f"Rho_{rho}"}
        if not texts.keys() <= table.inputs.keys() <= {"JetPt", *fields, *branches, *texts}:
            raise AnalysisError(
                f"{table.name!r} takes {', '.join(table.inputs)}, which is not the usual form of "
                "that jet correction. Apply it with corrections.lookup."
            )
        inputs = {"JetPt": pt[among]}
        for name in table.inputs:
            if name in fields:
                inputs[name] = jets[fields[name]][among]
            elif name in branches:
                inputs[name] = jets.of_event(events[branches[name]])[among]
        lookup = Lookup(events, table, self.clamp, counted=self.counted, offers_default=False)
        return lookup.flat({**inputs, **texts}, len(inputs["JetPt"]))

    def _generated_pt(self) -> Floats:
        """NaN where there is no generated jet nearby."""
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

    def _normal_numbers(self) -> Floats:
        jets = self.jets
        return normal_numbers(jets.of_event(jets.events.identity), jets.lists.positions)
