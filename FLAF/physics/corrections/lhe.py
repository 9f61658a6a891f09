"""Scale, PDF and parton-shower uncertainties, from the generator's weights."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

import awkward as ak
import numpy as np

from FLAF.errors import AnalysisError, InputError
from FLAF.physics.kernels.lists import Floats, Mask
from FLAF.physics.producer.api import Members, Varied
from FLAF.physics.producer.view import title_of

# Indices of (up, down) in LHEScaleWeight, where muR is 0.5, 1, 2, and muF the same within each.
SCALES = {"muR": (7, 1), "muF": (5, 3)}
BOTH_SCALES = {"muRmuF": (8, 0)}
CENTRAL_SCALE = 4
# The envelope leaves out the two points where the scales move in opposite directions.
ENVELOPE = [0, 1, 3, 5, 7, 8]

# By length of LHEPdfWeight: whether the central member is first, and two alpha_s ones are last.
PDF_LAYOUTS = {
    members + central + 2 * alpha_s: (central, alpha_s)
    for members in (30, 40, 100)
    for central in (False, True)
    for alpha_s in (False, True)
}


class _Unvaried(Varied):
    """A factor of one in place of weights that the events lack. It gives no systematic."""

    def __init__(self, events: int) -> None:
        super().__init__(1.0, up=np.ones(events), down=np.ones(events))

    def variations(self, name: str) -> dict[str, Any]:
        return {}


def lhe_scale(
    events: Any, *, together: bool = False, envelope: bool = False, allow_missing: bool = False
) -> dict[str, Varied | Members]:
    """Vary the renormalisation and factorisation scales by a factor of two.

    Args:
        events: The function's `events`.
        together: Give the one variation `muRmuF`, in which both scales move.
        envelope: Give the one variation `scale`, the 7-point envelope in each bin.
        allow_missing: Leave events without the weights unvaried. Otherwise they are an error.

    Returns:
        The weights by name. By default they are `muR` and `muF`, and up is twice the scale.
    """
    if together and envelope:
        raise AnalysisError("lhe_scale takes together=True or envelope=True, and not both.")
    ratios = np.ones((len(events), 9))
    for rows, weights in _by_length(events, "LHEScaleWeight", (8, 9), allow_missing):
        # Eight weights leave the central one out.
        if weights.shape[1] == 8:
            weights = np.insert(weights, CENTRAL_SCALE, 1.0, axis=1)
        ratios[rows] = _relative(events, "LHEScaleWeight", weights, weights[:, CENTRAL_SCALE])
    if envelope:
        return {"scale": Members(ratios[:, ENVELOPE], "envelope")}
    return {
        name: Varied(np.ones(len(events)), up=ratios[:, up], down=ratios[:, down])
        for name, (up, down) in (BOTH_SCALES if together else SCALES).items()
    }


def lhe_pdf(
    events: Any, method: Literal["hessian", "replicas"], *, allow_missing: bool = False
) -> dict[str, Varied | Members]:
    """Vary the PDF by each of its members, and the strong coupling.

    Args:
        events: The function's `events`.
        method: The PDF set's error type, "hessian" or "replicas". The weights do not tell it.
        allow_missing: Leave events without the weights unvaried. Otherwise they are an error.

    Returns:
        The weights `pdf`, whose members are combined in each bin, and `alphaS`. If the events
        lack the members for either, that one gives no systematic.
    """
    if method not in ("hessian", "replicas"):
        raise AnalysisError(f"lhe_pdf takes the method 'hessian' or 'replicas', not {method!r}.")
    members, alpha_s = None, np.ones((len(events), 2))
    found: dict[str, Varied | Members] = dict.fromkeys(("pdf", "alphaS"), _Unvaried(len(events)))
    for rows, weights in _by_length(events, "LHEPdfWeight", PDF_LAYOUTS, allow_missing):
        has_central, has_alpha_s = PDF_LAYOUTS[weights.shape[1]]
        if has_central:
            weights = _relative(events, "LHEPdfWeight", weights[:, 1:], weights[:, 0])
        if has_alpha_s:
            weights, alpha_s[rows] = weights[:, :-2], weights[:, -2:]
            found["alphaS"] = Varied(1.0, up=alpha_s[:, 1], down=alpha_s[:, 0])
        else:
            events.count("LHEPdfWeight: no alpha_s members", len(weights))
        if members is None:
            members = weights if rows.all() else np.ones((len(events), weights.shape[1]))
        if members.shape[1] != weights.shape[1]:
            raise InputError(
                f"LHEPdfWeight has {members.shape[1]} members in some events and "
                f"{weights.shape[1]} in others, so they are not of one set. Pick the entries from "
                "events.LHEPdfWeight, and return them as FLAF.Members."
            )
        if members is not weights:
            members[rows] = weights
        found["pdf"] = Members(members, method)
    return found


def parton_shower(events: Any, *, allow_missing: bool = False) -> dict[str, Varied]:
    """Vary the scale of the parton shower's initial-state and final-state radiation.

    Args:
        events: The function's `events`.
        allow_missing: Leave events without the weights unvaried. Otherwise they are an error.

    Returns:
        The weights `ISR` and `FSR`. Up is twice the scale, and down is half.
    """
    ratios = np.ones((len(events), 4))
    # A sample without these weights has a single placeholder.
    for rows, weights in _by_length(events, "PSWeight", (4,), allow_missing, placeholder=1):
        # Old NanoAOD has the halved scales first, and says so in the branch's title.
        is_old = "[0] is ISR=0.5" in title_of(events, "PSWeight")
        ratios[rows] = np.roll(weights, 2, axis=1) if is_old else weights
    return {
        name: Varied(1.0, up=ratios[:, at], down=ratios[:, at + 2])
        for at, name in enumerate(("ISR", "FSR"))
    }


def _by_length(
    events: Any, branch: str, known: Collection[int], allow_missing: bool, placeholder: int = 0
) -> Iterator[tuple[Mask, Floats]]:
    """Group events by their number of weights in `branch`. Yield each group's mask and table."""
    lengths, content = np.zeros(len(events), np.int64), np.empty(0)
    if branch in events:
        weights = events[branch]
        lengths, content = np.asarray(ak.num(weights)), np.asarray(ak.flatten(weights))
    for length in np.unique(lengths).tolist():
        rows = lengths == length
        if length in known:
            values = content if rows.all() else content[np.repeat(rows, lengths)]
            yield rows, values.reshape(-1, length).astype(np.float64, copy=False)
        elif length > placeholder:
            raise InputError(
                f"{branch} has {length} entries, whose order is not known. Expected "
                f"{' or '.join(map(str, sorted(known)))}. Pick the entries from events.{branch} "
                "by the branch's title."
            )
        elif allow_missing:
            events.count(f"{branch}: missing", int(rows.sum()))
        else:
            raise InputError(
                f"{branch} is absent or empty in the dataset {events.dataset}. Pass "
                "allow_missing=True to leave such events without this uncertainty."
            )


def _relative(events: Any, branch: str, weights: Floats, central: Floats) -> Floats:
    """Divide by the central entry, which is not 1 in all samples. Where it is 0, nothing varies."""
    zero = central == 0
    ratios = weights / np.where(zero, 1.0, central)[:, None]
    if zero.any():
        events.count(f"{branch}: central weight is 0", zero)
        ratios[zero] = 1
    return ratios
