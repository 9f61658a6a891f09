"""Which jets can be trusted: the jet ID and the veto maps, from JME's correctionlib files."""

from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.corrections.lookups import Lookup
from FLAF.physics.corrections.tables import correction_in

# The jets that can veto an event: above this pt in GeV, and below this electromagnetic fraction.
VETO_MIN_PT = 15.0
VETO_MAX_EM_FRACTION = 0.9
# The maps end at pi, which a stored phi can exceed by its rounding.
_MAX_PHI = np.pi - 1e-6


def jet_id(events: Any, file: str | Path, name: str = "AK4PUPPI_Tight", jets: Any = None) -> Any:
    """Compute the jet ID, which NanoAOD no longer stores from version 15 on.

    Args:
        events: The function's `events`.
        file: JME's `jetid.json.gz`.
        name: The working point, such as "AK4PUPPI_TightLeptonVeto" or "AK8PUPPI_Tight".
        jets: The jets to judge; by default `events.Jet`.

    Returns:
        For each jet, whether it passes.
    """
    table, jets = correction_in(events, file, name), events["Jet"] if jets is None else jets

    def field(key: str) -> Any:
        return jets.chMultiplicity + jets.neMultiplicity if key == "multiplicity" else jets[key]

    # The file's bin edges are the ID's cuts, so a jet outside them is normal and not counted.
    return Lookup(events, table, counted=False)({key: field(key) for key in table.inputs}) > 0.5


def in_veto_map(
    events: Any, file: str | Path, jets: Any, name: str | None = None, kind: str = "jetvetomap"
) -> Any:
    """Find the jets that point at a hot or cold region of the detector.

    Args:
        events: The function's `events`.
        file: JME's `jetvetomaps.json.gz`.
        jets: The jets to judge.
        name: The correction; it can be left out if the file has only one.
        kind: Which of the correction's maps to use.

    Returns:
        For each jet, whether it lies in such a region.
    """
    table = correction_in(events, file, name)
    if kind not in table.keys("type"):
        known = ", ".join(map(repr, table.keys("type"))) or "none"
        raise AnalysisError(f"{table.name!r} has no veto map {kind!r}. Its maps are: {known}.")
    phi = np.minimum(np.maximum(jets.phi, -_MAX_PHI), _MAX_PHI)
    return Lookup(events, table, clamp=True)({"type": kind, "eta": jets.eta, "phi": phi}) > 0


def passes_jet_veto(
    events: Any, file: str | Path, tight: Any, name: str | None = None, kind: str = "jetvetomap"
) -> Any:
    """Apply a jet veto map to whole events, as Run 3 requires in data and simulation.

    Args:
        tight: For each of `events.Jet`, whether it passes the jet ID.
        events, file, name, kind: As for `in_veto_map`.

    Returns:
        For each event, whether none of its jets lies in a vetoed region. Jets count if they are
        `tight`, above 15 GeV, not mostly electromagnetic, and hold no muon.
    """
    jet = events["Jet"]
    can_veto = (tight != 0) & (jet.pt > VETO_MIN_PT) & (jet.muonIdx1 < 0) & (jet.muonIdx2 < 0)
    can_veto = can_veto & (jet.chEmEF + jet.neEmEF < VETO_MAX_EM_FRACTION)
    return ~ak.any(in_veto_map(events, file, jet[can_veto], name, kind), axis=1)
