"""Decay trees of generated particles. `parents` has each mother's index in the flat list, or -1."""

import numpy as np

from FLAF.physics.kernels.lists import Array, Index, Lists, Mask, gather, pick_ranges


def first_copies(parents: Index, ids: Array, slots: Index, longest: int) -> Index:
    """Return the first copy of the particles at `slots`, going up while the PDG id is the same.

    `longest` is the most particles that an event has, which ends the search in a damaged record.
    """
    found, climbing = slots.copy(), np.arange(len(slots))
    for _ in range(longest):
        at = found.take(climbing)
        mothers = gather(parents, at)
        copies = np.flatnonzero((mothers >= 0) & (gather(ids, mothers) == gather(ids, at)))
        if not len(copies):
            break
        climbing = climbing.take(copies)
        found[climbing] = mothers.take(copies)
    return found


def distinct_parents(parents: Index, ids: Array, longest: int) -> Index:
    """Return for every particle its nearest ancestor with another id, or -1."""
    copies = np.flatnonzero((parents >= 0) & (gather(ids, parents) == ids))
    found = parents.copy()
    found[copies] = parents.take(first_copies(parents, ids, copies, longest))
    return found


def final_products(parents: Index, ids: Array, longest: int) -> tuple[Index, Index]:
    """Return the indices of all decay products, and of the first copy of each one's mother.

    A last copy that does not decay is listed as a product too, after the others. The second index
    is -1 if that first copy has no mother itself.
    """
    daughters = np.flatnonzero(parents >= 0)
    mothers = parents.take(daughters)
    is_copy = ids.take(daughters) == ids.take(mothers)
    stable = np.bincount(mothers, minlength=len(parents)).take(daughters) == 0
    products = np.concatenate([daughters[~is_copy], daughters[is_copy & stable]])
    heads = first_copies(parents, ids, parents.take(products), longest)
    return products, np.where(parents.take(heads) >= 0, heads, -1)


def members_of(wanted: Index, valid: Mask | None, owners: Index, size: int) -> tuple[Index, Index]:
    """Find the children of each particle in `wanted`: the positions in `owners` of its index.

    `owners` holds indices below `size`, or -1. Returns the number of children of each particle,
    which is zero where `valid` is false, and the positions of all of them end to end.
    """
    is_wanted = np.zeros(size + 1, np.bool_)
    is_wanted[wanted if valid is None else wanted[valid]] = True
    chosen = np.flatnonzero(is_wanted.take(owners))
    chosen = chosen.take(np.argsort(owners.take(chosen), kind="stable"))
    first, end = (np.searchsorted(owners.take(chosen), wanted + step) for step in (0, 1))
    counts = end - first if valid is None else np.where(valid, end - first, 0)
    return counts, chosen.take(pick_ranges(first, Lists(counts)).slots)
