"""Applies the golden JSON to data, and finds the luminosity sections that a file covers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.physics.tuples import lumi
from FLAF.physics.tuples.root_file import branches_of

# A run number and a section number, 32 bits each, in one sortable integer.
Sections = NDArray[np.uint64]

SECTION_IDS = ("run", "luminosityBlock")


def pack(run: Any, section: Any) -> Sections:
    """Return one integer for each (run, section) pair."""
    high = np.asarray(run).astype(np.uint64) << np.uint64(32)
    return np.asarray(high | np.asarray(section).astype(np.uint64))


class GoldenMask:
    """Tells certified sections from the others. The ranges may come in any order, and overlap."""

    def __init__(self, golden: lumi.LumiRanges) -> None:
        self._edges = np.array(
            [
                (run << 32) + edge
                for run, spans in lumi.union([golden]).items()
                for first, last in spans
                for edge in (first, last + 1)
            ],
            np.uint64,
        )

    def __call__(self, sections: Sections) -> NDArray[np.bool_]:
        return (np.searchsorted(self._edges, sections, side="right") & 1).astype(np.bool_)


class ProcessedSections:
    """Collects the luminosity sections of a file's events. `mask` is None without a golden JSON."""

    def __init__(self, golden: lumi.LumiRanges | None) -> None:
        self.mask = None if golden is None else GoldenMask(golden)
        self._seen = np.empty(0, np.uint64)

    def add(self, sections: Sections) -> None:
        """Note the section of each event of a chunk."""
        # Neighbouring events are mostly in one section, so this leaves little to sort.
        changes = sections[1:][sections[1:] != sections[:-1]]
        self._seen = np.unique(np.concatenate([self._seen, sections[:1], changes]))

    def certified(self, blocks: Any) -> lumi.LumiRanges:
        """Return the certified sections that the file covers. `blocks` is its LuminosityBlocks.

        That tree, if there is one, also lists sections without events. But a truncated copy keeps
        the original's tree, so it is used only if most of its sections hold an event.
        """
        sections = self._seen
        if blocks is not None and all(name in branches_of(blocks) for name in SECTION_IDS):
            listed = np.unique(pack(*(blocks[name].array() for name in SECTION_IDS)))
            if np.isin(sections, listed).all() and 2 * len(sections) > len(listed):
                sections = listed
        if self.mask is not None:
            sections = sections[self.mask(sections)]
        return lumi.from_sections(divmod(packed, 2**32) for packed in sections.tolist())
