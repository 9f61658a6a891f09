"""Collects the datasets, selections and alternative samples of a process and its sub-processes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from FLAF.composition import Alternative, Subsample
from FLAF.config.cuts import read_expression
from FLAF.config.processes import ProcessDefinition, ProcessDefinitions
from FLAF.config.records import Note, Stitching
from FLAF.config.stitching import read_bins
from FLAF.config.validation import ConfigPlace
from FLAF.expressions.syntax import parse
from FLAF.expressions.tree import node

MAX_NESTING = 20


class SubsampleListing(NamedTuple):
    """Where a subsample is listed, and the processes and meta-processes that it is under."""

    place: ConfigPlace
    under: frozenset[str] = frozenset()


@dataclass
class ProcessContents:
    """What a process holds, before extension samples are joined."""

    subsamples: dict[Subsample, SubsampleListing] = field(default_factory=dict)
    alternatives: dict[Alternative, ConfigPlace] = field(default_factory=dict)


class SubsampleCollector:
    """Walks through one process of the model and its sub-processes.

    `values` are the global settings, which fill in placeholders.
    """

    def __init__(
        self, root: Path, values: Mapping[str, Any], definitions: ProcessDefinitions
    ) -> None:
        self._root, self._values, self._definitions = root, values, definitions
        #: The definition and contents of each process and sub-process visited so far, by name.
        self.visited: dict[str, tuple[ProcessDefinition, ProcessContents]] = {}
        self.stitchings: list[Stitching] = []
        self.notes: list[Note] = []

    def collect(
        self, definition: ProcessDefinition, chain: tuple[str, ...] = ()
    ) -> ProcessContents:
        """Return the contents of a process. `chain` has the processes that it is under."""
        name, place, entry = definition.name, definition.place, definition.entry
        if name in chain:
            raise place.error(f"these processes hold each other: {' -> '.join((*chain, name))}.")
        if len(chain) >= MAX_NESTING:
            raise place.error(f"sub-processes are nested more than {MAX_NESTING} deep.")
        if name in self.visited:
            return self.visited[name][1]
        if entry.from_data and chain:
            raise (place / "from_data").error(
                f"it cannot be a sub-process of {chain[-1]}. List {name} in the model itself."
            )
        listing = SubsampleListing(place / "datasets")
        own = ProcessContents({Subsample(one): listing for one in entry.datasets or ()})
        for sub_process in entry.sub_processes or ():
            for part in self._definitions.find(sub_process, place / "sub_processes"):
                inner = self.collect(part, (*chain, name))
                for one, listing in inner.subsamples.items():
                    under = own.subsamples.get(one, listing).under | listing.under
                    own.subsamples[one] = SubsampleListing(listing.place, under)
                own.alternatives |= inner.alternatives
        self._add_stitching(definition, own)
        for key, sides in entry.systematics.items() if own.subsamples else ():
            where = place / "systematics" / key
            up, down = (tuple(map(Subsample, names)) for names in sides.datasets(where))
            if any(one.selection for one in own.subsamples):
                raise where.error(
                    "a sub-process has a selection, which would not apply to the alternative "
                    "samples. Give the systematic in each sub-process, beside its selection."
                )
            alternative = Alternative(key, tuple(own.subsamples), up, down, sides.symmetry)
            own.alternatives[alternative] = where
        self.visited[name] = definition, self._selected(definition, own)
        return self.visited[name][1]

    def _selected(
        self, definition: ProcessDefinition, contents: ProcessContents
    ) -> ProcessContents:
        """Apply a process's own selection to all that it holds."""
        cut = None
        if definition.entry.selection is not None:
            place = definition.place / "selection"
            cut = read_expression(definition.entry.selection, self._values, place).as_cut()

        def narrowed(one: Subsample) -> Subsample:
            if cut is None:
                return one
            both = node("&&", cut, parse(one.selection)) if one.selection else cut
            return Subsample(one.dataset, both.text)

        names = frozenset(definition.names)
        return ProcessContents(
            {
                narrowed(one): SubsampleListing(listing.place, listing.under | names)
                for one, listing in contents.subsamples.items()
            },
            {with_subsamples(one, narrowed): place for one, place in contents.alternatives.items()},
        )

    def _add_stitching(self, definition: ProcessDefinition, contents: ProcessContents) -> None:
        file, place = definition.stitching_file, definition.place
        datasets = tuple(dict.fromkeys(one.dataset for one in contents.subsamples))
        if not file or not datasets:
            return
        if not (self._root / file).is_file():
            raise (place / "processors").error(f"there is no stitching file {file}.")
        text = f"its datasets are weighted by {file}, and not by their own crossSection."
        self.notes.append(place.note(text))
        if not any(one.file == file and {*one.datasets} == {*datasets} for one in self.stitchings):
            bins = read_bins(self._root, file, self._values)
            self.stitchings.append(Stitching(definition.name, file, datasets, bins))


def with_subsamples(
    alternative: Alternative, change: Callable[[Subsample], Subsample]
) -> Alternative:
    """Return an alternative with a function applied to each of its subsamples."""
    sides = (alternative.replaces, alternative.up, alternative.down)
    replaces, up, down = (tuple(dict.fromkeys(map(change, side))) for side in sides)
    return replace(alternative, replaces=replaces, up=up, down=down)
