"""NanoAOD's status flags and working points by coffea's names, and hints for its other names."""

from collections.abc import Iterable
from typing import Any

from FLAF.errors import AnalysisError, suggest

#: The bits of `GenPart_statusFlags`, from the lowest.
STATUS_FLAGS = (
    "isPrompt",
    "isDecayedLeptonHadron",
    "isTauDecayProduct",
    "isPromptTauDecayProduct",
    "isDirectTauDecayProduct",
    "isDirectPromptTauDecayProduct",
    "isDirectHadronDecayProduct",
    "isHardProcess",
    "fromHardProcess",
    "isHardProcessTauDecayProduct",
    "isDirectHardProcessTauDecayProduct",
    "fromHardProcessBeforeFSR",
    "isFirstCopy",
    "isLastCopy",
    "isLastCopyBeforeFSR",
)
# By collection: the values of `cutBased`, or for jets the bits of `jetId`.
_JET_BITS = {"LOOSE": 0, "TIGHT": 1, "TIGHTLEPVETO": 2}
_LEVELS = {
    "Electron": {"FAIL": 0, "VETO": 1, "LOOSE": 2, "MEDIUM": 3, "TIGHT": 4},
    "Photon": {"FAIL": 0, "LOOSE": 1, "MEDIUM": 2, "TIGHT": 3},
    "Jet": _JET_BITS,
    "FatJet": _JET_BITS,
}
_MASKS = {
    "isVeto": "VETO",
    "isLoose": "LOOSE",
    "isMedium": "MEDIUM",
    "isTight": "TIGHT",
    "isTightLeptonVeto": "TIGHTLEPVETO",
}
_SHIFT = "Declare a variation with @producer.shift, and everything that reads the branch follows."
#: What to write for the names of coffea that have no meaning here, on `events` or on objects.
ADVICE = {
    "add_systematic": _SHIFT,
    "systematics": _SHIFT,
    "metadata": "Use events.dataset, events.dataset.<key>, events.era and events.is_data.",
    "behavior": 'Leave behavior= out: ak.zip(..., with_name="PtEtaPhiMCandidate") needs none.',
    "mask": "Select events with @producer.cut, or mask a collection: events.Jet.mask[...].",
    "constituents": "Select them by their index: events.JetPFCands.jetIdx and pFCandsIdx.",
    "multiply": "Write objects * factor.",
    "divide": "Write objects / divisor.",
    "negative": "Write -objects.",
    "pos": "A vertex has its position in the fields x, y and z.",
    "r": "Write pt.",
}


def advice_for(name: str) -> str | None:
    """Return what to write in place of a field that coffea adds, or None for any other name."""
    if name.endswith(("IdxG", "Idx1G", "Idx2G", "MotherG")):
        return "Follow an index with matched_gen, matched_jet, subjets, parent or children."
    if name == "charge":
        return 'Where coffea makes up a charge of zero, write ak.with_field(objects, 0, "charge").'
    return ADVICE.get(name)


def has_flags(particles: Any, flags: Iterable[Any]) -> Any:
    names = [name for one in flags for name in ([one] if isinstance(one, str) else one)]
    if not names:
        raise AnalysisError('hasFlags expects at least one flag, such as "isLastCopy".')
    for name in names:
        if name not in STATUS_FLAGS:
            raise AnalysisError(f"There is no status flag {name!r}.{suggest(name, STATUS_FLAGS)}")
    bits = sum(1 << STATUS_FLAGS.index(name) for name in set(names))
    return (particles.statusFlags & bits) == bits


def working_point(objects: Any, collection: str, name: str) -> Any:
    """Return a constant such as `TIGHT`, a mask such as `isTight`, or None if there is none."""
    levels = _LEVELS.get(collection, {})
    if _MASKS.get(name) not in levels:
        return levels.get(name)
    level = levels[_MASKS[name]]
    if levels is _JET_BITS:
        return (objects.jetId & (1 << level)) != 0
    # Older files give photons a bit for each working point.
    if "cutBased" not in objects.fields and "cutBasedBitmap" in objects.fields:
        return (objects.cutBasedBitmap & (1 << (level - 1))) != 0
    return objects.cutBased >= level
