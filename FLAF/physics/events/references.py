"""Cross-references between NanoAOD's objects, by coffea's names, and random numbers per object.

A cross-reference such as `muons.matched_jet` reads the jets through the `events` of the function
that asks. So that function is rerun under a jet shift and sees the shifted jets, even if the muons
come from a define that no shift changes.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.arrays import RecordsArray, Values, wrapped
from FLAF.physics.events.records import FlatRecords, Origin
from FLAF.physics.kernels import ancestry, random
from FLAF.physics.kernels.lists import Index, Lists, Mask, Pick, gather
from FLAF.physics.kernels.numbers import Numbers, both_valid

_GEN, _JET = ("GenPart", "genPartIdx"), ("Jet", "jetIdx")
_PHOTON, _ELECTRON = ("Photon", "photonIdx"), ("Electron", "electronIdx")
_MOTHER = ("GenPart", "genPartIdxMother")
# By collection and reference: the collection that it points into, and the index fields.
_INDICES: dict[str, dict[str, tuple[str, ...]]] = {
    "Electron": {"matched_gen": _GEN, "matched_jet": _JET, "matched_photon": _PHOTON},
    "FatJet": {
        "matched_gen": ("GenJetAK8", "genJetAK8Idx"),
        "subjets": ("SubJet", "subJetIdx1", "subJetIdx2"),
    },
    "FsrPhoton": {"matched_muon": ("Muon", "muonIdx")},
    "GenPart": {"parent": _MOTHER},
    "GenVisTau": {"parent": _MOTHER},
    "Jet": {
        "matched_gen": ("GenJet", "genJetIdx"),
        "matched_electrons": ("Electron", "electronIdx1", "electronIdx2"),
        "matched_muons": ("Muon", "muonIdx1", "muonIdx2"),
    },
    "LowPtElectron": {
        "matched_gen": _GEN,
        "matched_electron": _ELECTRON,
        "matched_photon": _PHOTON,
    },
    "Muon": {
        "matched_gen": _GEN,
        "matched_jet": _JET,
        "matched_fsrPhoton": ("FsrPhoton", "fsrPhotonIdx"),
    },
    "Photon": {"matched_gen": _GEN, "matched_jet": _JET, "matched_electron": _ELECTRON},
    "Tau": {"matched_gen": _GEN, "matched_jet": _JET},
}
_FAMILY = ("distinctParent", "children", "distinctChildren", "distinctChildrenDeep")
REFERENCES = frozenset([*_FAMILY, *(name for names in _INDICES.values() for name in names)])


def attached(value: Any, events: Any, collection: Callable[[str], FlatRecords]) -> Any:
    """Link the objects in `value` to `events`, so that they can follow cross-references.

    `collection` gives a whole collection of `events` by its name. Other values stay as they are.
    """
    if not isinstance(value, RecordsArray):
        return value
    return type(value)(_attached(value._flat, events, collection))


def referenced(records: FlatRecords, name: str) -> Any:
    """Follow the cross-reference `name`, such as "matched_gen"; None if there is no such name."""
    collection = records.branches.name if records.branches else ""
    if collection == "GenPart" and name in _FAMILY:
        return wrapped(_relatives(records, name))
    if name not in _INDICES.get(collection, ()):
        return None
    target, *fields = _INDICES[collection][name]
    positions = [records.numbers(field) for field in fields]
    others, rows = _collection(records, target, name)
    if len(fields) == 1:
        slots, found = _slots_at(others, rows, positions[0])
        return wrapped(others.pick(Pick(slots, records.lists, both_valid(records.valid, found))))
    present = np.arange(records.size) if records.valid is None else np.flatnonzero(records.valid)
    both = np.stack(positions, axis=1).take(present, axis=0).ravel()
    slots, found = _slots_at(others, rows.take(present).repeat(len(fields)), both)
    counts = np.zeros(records.size, np.int64)
    counts[present] = len(fields)
    return wrapped(others.pick(Pick(slots, _list_for_each(records, counts), found)))


def random_numbers(records: FlatRecords, label: str, normal: bool) -> Any:
    """Return a random number per object, from its event, its place in the input and `label`."""
    if not isinstance(label, str):
        raise AnalysisError('Say what the random numbers are for, as in random_normal("smearing").')
    origin = records.nearest_origin()
    if records.branches is None or origin is None:
        raise not_from_a_collection("Random numbers")
    # This raises for a tuple, where an object's position depends on the selection and the shift.
    origin.collection(records.branches.name)
    digest = hashlib.sha256(f"{records.branches.name} {label} {normal}".encode()).digest()
    salt = np.uint64(int.from_bytes(digest[:8], "little"))
    seeds = gather(random.mixed(origin.events.identity ^ salt), origin.rows())
    draw = random.normal_numbers if normal else random.uniform_numbers
    return Values(Numbers(draw(seeds, _positions(records)), records.lists, records.valid))


def not_from_a_collection(what: str) -> AnalysisError:
    return AnalysisError(
        f"{what}: these objects are not a selection of one NanoAOD collection. Take what you need "
        "before adding, joining or zipping them, and keep it as a field, as in "
        'muons["gen_pt"] = muons.matched_gen.pt.'
    )


def _attached(
    records: FlatRecords, events: Any, collection: Callable[[str], FlatRecords]
) -> FlatRecords:
    lists = records.lists
    origin = Origin(
        events, collection, lambda: np.arange(records.size) if lists is None else lists.event_of
    )
    return records.arranged(lists, records.valid, origin)


def _collection(records: FlatRecords, target: str, name: str) -> tuple[FlatRecords, Index]:
    """Return the whole collection `target`, and the event of each slot of `records`."""
    if (origin := records.nearest_origin()) is None:
        raise not_from_a_collection(name)
    others = _attached(origin.collection(target), origin.events, origin.collection)
    return others, origin.rows()


def _slots_at(others: FlatRecords, rows: Index, positions: Index) -> tuple[Index, Mask]:
    """Return the slots of the objects at `positions` in the events `rows`, and which exist."""
    assert others.lists is not None
    # NanoAOD keeps the index of an object that was too soft to be stored.
    found = (positions >= 0) & (positions < gather(others.lists.counts, rows))
    return gather(others.lists.starts, rows) + positions, found


def _positions(records: FlatRecords) -> Index:
    """Return each object's index within its event in the input, before any selection."""
    root = records.root
    if root.lists is None:
        return np.zeros(records.size, np.int64)
    slots = records.slots_in(root)
    if slots is None:
        return root.lists.positions
    return slots - gather(root.lists.starts, gather(root.lists.parents, slots))


def _list_for_each(records: FlatRecords, counts: Index) -> Lists:
    return Lists(counts, outer=records.lists, valid=records.valid)


def _relatives(records: FlatRecords, name: str) -> FlatRecords:
    particles, rows = _collection(records, "GenPart", name)
    lists = particles.lists
    assert lists is not None
    own = gather(lists.starts, rows) + _positions(records)
    longest = int(lists.counts.max(initial=0))

    def direct_parents() -> Index:
        mothers = particles.numbers(_MOTHER[1])
        found = (mothers >= 0) & (mothers < lists.counts.repeat(lists.counts))
        return np.where(found, lists.starts.repeat(lists.counts) + mothers, -1)

    parents = _cached(particles, "(parent)", direct_parents)
    if name == "distinctParent":
        slots = gather(
            parents, ancestry.first_copies(parents, particles.numbers("pdgId"), own, longest)
        )
        return particles.pick(Pick(slots, records.lists, both_valid(records.valid, slots >= 0)))
    members, owners = None, parents
    if name == "distinctChildrenDeep":
        members, owners = ancestry.final_products(parents, particles.numbers("pdgId"), longest)
    elif name == "distinctChildren":
        find = partial(ancestry.distinct_parents, parents, particles.numbers("pdgId"), longest)
        owners = _cached(particles, "(distinct parent)", find)
    counts, slots = ancestry.members_of(own, records.valid, owners, particles.size)
    slots = slots if members is None else members.take(slots)
    return particles.pick(Pick(slots, _list_for_each(records, counts)))


def _cached(particles: FlatRecords, key: str, find: Callable[[], Index]) -> Index:
    collection = particles.root
    if key not in collection.cache:
        collection.cache[key] = Numbers(find())
    return collection.numbers(key)
