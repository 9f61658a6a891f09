"""The bookkeeping of one NanoAOD file: everything that must be counted before any cut.

book = Bookkeeper(settings, file, tree, name)
for each chunk of the first `book.entries` events:
    chunk = book.open_chunk(size, read, preserved)
    start from `chunk.certified`; after each cut, chunk.record_cut(cut, rows)
    store chunk.columns(rows) beside the analyst's columns
summary = book.finish(rows_written)
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from FLAF.errors import AnalysisError, ConfigError, InputError
from FLAF.physics.tuples import golden, runs_tree
from FLAF.physics.tuples.dataset_checks import ALL_EVENTS, CERTIFIED
from FLAF.physics.tuples.event_sample import EventSample
from FLAF.physics.tuples.layout import EVENT_IDS, GEN_WEIGHT, NOMINAL, STITCH_BIN
from FLAF.physics.tuples.root_file import branches_of
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.stitching import bin_of_events, with_defined
from FLAF.physics.tuples.summary import CutRow, PerBin, Summary, add_cutflows, total

NOT_SELECTED = "Events_NotSelected"
NOT_SELECTED_CHUNK = 2**18

# Gives a branch, by its NanoAOD name, for all events of a chunk.
Read = Callable[[str], Any]
# For all events of a chunk, the product of the weights that must not change the total yield, and so
# enter the sum of weights: under NOMINAL and each of their variations. Empty if there are none.
Preserved = Mapping[str, Any]
# Positions in a chunk, or a mask over it.
Rows = NDArray[Any]


@dataclass(eq=False)
class CountedChunk:
    """A chunk of events that have been added to the weight sums, and can now be cut on."""

    _stored: dict[str, NDArray[Any]]
    _weights: NDArray[np.float64]
    _preserved: Any
    _bins: int
    _cutflow: list[CutRow]
    #: The events to start from: those of the golden JSON or of `genModel`. None means all.
    certified: NDArray[np.bool_] | None = None

    def columns(self, rows: Rows | slice) -> dict[str, NDArray[Any]]:
        """Return the columns that every tuple has: event ids, genWeight, and the stitching bin."""
        return {name: values[rows] for name, values in self._stored.items()}

    def record_cut(self, name: str, rows: Rows | slice, weight: Any = None) -> None:
        """Add the events left after a cut, without any shift, to the cutflow row of that name.

        Each event's weight is genWeight times the `Preserved` weights. For a row that should equal
        the final yield, give `weight`: the product of all the producer's weights on those rows.
        """
        weights = self._weights[rows]
        if weight is not None:
            weights = weights * np.asarray(weight)
        elif self._preserved is not None:
            weights = weights * self._preserved[rows]
        sums = self.sum_per_bin(weights, rows), self.sum_per_bin(weights * weights, rows)
        self._cutflow.append(CutRow(name, len(weights), *sums))

    def sum_per_bin(self, values: NDArray[Any], rows: Rows | slice = slice(None)) -> PerBin:
        """Add up the values of these rows in each stitching bin."""
        if STITCH_BIN not in self._stored:
            return (float(values.sum()),)
        sums = np.bincount(self._stored[STITCH_BIN][rows], values, self._bins)
        return tuple(map(float, sums))


class Bookkeeper:
    """Counts the events and weights of one NanoAOD file, which messages call `name`.

    The constructor raises if the file's normalisation is unclear, under --test too.
    """

    def __init__(self, settings: TupleSettings, file: Any, tree: Any, name: str) -> None:
        self._settings = settings
        self._file = file
        self._name = name
        self._branches = branches_of(tree)
        self._has_sections = all(name in self._branches for name in golden.SECTION_IDS)
        self._bins = max(len(settings.stitch_bins), 1)
        self._counted: list[Summary] = []
        self._cutflow: list[CutRow] = []
        self._counters: Counter[str] = Counter()
        self._absent_triggers: set[str] = set()
        # The sum of weights, if the Runs tree gives it and the events do not.
        self._from_runs: Summary | None = None
        self._not_selected: Any = None
        self._sample = EventSample(tree)
        # The models of a signal scan in this file, and the keys of the Runs entries that are used.
        self.models: tuple[str, ...] = ()
        self.runs_record = ""

        held: int = tree.num_entries
        # How many events to read, from the first on.
        self.entries = held if settings.max_events is None else min(held, settings.max_events)
        self._is_whole = self.entries == held
        # Data and embedded samples have a golden JSON, and no sum of weights.
        self._is_recorded = settings.is_data or settings.normalization == "embedded"
        self._sections = golden.ProcessedSections(settings.golden if self._is_recorded else None)
        if not self._is_recorded:
            self._prepare_simulation(tree)
        elif settings.golden is not None and self.entries and not self._has_sections:
            raise InputError(
                f"{name} lacks the branch run or luminosityBlock, so the golden JSON cannot "
                "be applied. Set `lumiFile: none` if these events are all certified."
            )

    def open_chunk(self, size: int, read: Read, preserved: Preserved | None = None) -> CountedChunk:
        """Count the next `size` events, and record the cutflow rows that precede the cuts."""
        ids = {name: np.asarray(read(name)) for name in EVENT_IDS if name in self._branches}
        if "event" in ids:
            ids["event"] = ids["event"].astype(np.uint64, copy=False)
        if self._is_recorded:
            return self._open_data(size, read, preserved or {}, ids)
        chunk = self._count_generated(size, read, preserved or {}, ids)
        chunk.record_cut(ALL_EVENTS, slice(None) if chunk.certified is None else chunk.certified)
        self._sample.add(chunk.columns(slice(None)), read)
        return chunk

    def count(self, name: str, amount: int = 1) -> None:
        self._counters[name] += int(amount)

    def trigger_absent(self, name: str) -> None:
        """Note a trigger that the analysis reads and this file lacks."""
        self._absent_triggers.add(name)

    def finish(
        self,
        rows: int,
        preserved_in: Callable[[Any, int, int], Preserved] | None = None,
        defined_in: Callable[[Any, int, int], Mapping[str, Any]] | None = None,
    ) -> Summary:
        """Return the file's summary, given the number of rows written.

        The events in Events_NotSelected count in the sum of weights too. For those, the callbacks
        take (tree, start, stop): `preserved_in` computes the `Preserved` weights, and `defined_in`
        the producer's defines that the stitching bins cut on.
        """
        rest = self._not_selected
        for start in range(0, 0 if rest is None else rest.num_entries, NOT_SELECTED_CHUNK):
            stop = min(start + NOT_SELECTED_CHUNK, rest.num_entries)
            preserved = preserved_in(rest, start, stop) if preserved_in else {}
            defined = defined_in(rest, start, stop) if defined_in else {}
            read = with_defined(partial(self._read_not_selected, start, stop), defined)
            self._count_generated(stop - start, read, preserved, {})
        is_whole_data = self._settings.is_data and self._is_whole
        blocks = self._tree_if_any("LuminosityBlocks") if is_whole_data else None
        return replace(
            self._from_runs or total(self._counted),
            files=1,
            events=self.entries,
            rows=rows,
            partial=self._settings.max_events is not None,
            cutflow=add_cutflows([self._cutflow]),
            counters=dict(self._counters),
            absent_triggers=dict.fromkeys(sorted(self._absent_triggers), self.entries),
            lumis=self._sections.certified(blocks),
            models=self.models,
            runs_record=self.runs_record,
            sampled_events=self._sample.digests(),
        )

    def _prepare_simulation(self, tree: Any) -> None:
        settings = self._settings
        if settings.sign_only:
            self._refuse_runs("using only the sign of genWeight")
        if settings.stitch_bins:
            self._refuse_runs("stitching")
        if self.entries and GEN_WEIGHT not in self._branches:
            raise InputError(
                f"{self._name} has no branch {GEN_WEIGHT}, which simulation needs. If the dataset "
                f"{settings.dataset!r} is data, list its process under `data` in phys_models.yaml. "
                "For a background, see `from_data`, or `normalization: embedded` for a sample that "
                "has its own weights."
            )
        rest = self._tree_if_any(NOT_SELECTED)
        held = tree.num_entries + (0 if rest is None else rest.num_entries)
        is_rescaled = runs_tree.RESCALE in self._branches
        runs = runs_tree.totals_to_use(self._file, held, is_rescaled, settings, self._name)
        self.models = runs_tree.models_in(self._file, tree)
        flag = f"{runs_tree.MODEL_FLAG}{settings.gen_model}"
        if self.entries and settings.gen_model in self.models and flag not in self._branches:
            raise InputError(f"{self._name} has no branch {flag} to select that model's events by.")
        if runs is not None:
            entries = runs_tree.keyed_entries(self._file, held, settings, self._name)
            self.runs_record = " ".join(key for key, _ in entries)
            if settings.max_events is None:
                self._from_runs = Summary(generated=(runs.events,), sums={NOMINAL: (runs.sumw,)})
                if settings.normalization == "shared_runs":
                    shared = {key: (one.events, one.sumw) for key, one in entries}
                    self._from_runs = total([replace(self._from_runs, shared_runs=shared)])
        elif settings.max_events is None and settings.normalization != "rescaled":
            self._not_selected = rest
        self._counted.append(
            Summary(generated=(0,) * self._bins, sums={NOMINAL: (0.0,) * self._bins})
        )

    def _refuse_runs(self, feature: str) -> None:
        if (chosen := self._settings.normalization) not in (None, "events"):
            raise ConfigError(
                f"The dataset {self._settings.dataset!r} has `normalization: {chosen}`, but "
                f"{feature} needs every generated event, and a skim has only their total. Use "
                f"files that are not skimmed, or that keep the other events in {NOT_SELECTED}."
            )

    def _open_data(
        self, size: int, read: Read, preserved: Preserved, ids: dict[str, NDArray[Any]]
    ) -> CountedChunk:
        """Open a chunk of data, or of an embedded sample, whose genWeight is its whole weight."""
        if any((np.asarray(factor) != 1).any() for factor in preserved.values()):
            raise AnalysisError(
                f"The embedded sample {self._settings.dataset!r} has no sum of weights, so a "
                "weight cannot preserve its normalisation. Let that weight return 1 for it."
            )
        has_weight = not self._settings.is_data and GEN_WEIGHT in self._branches
        weights = self._gen_weights(size, read) if has_weight else np.ones(size, np.float32)
        stored = {**ids, GEN_WEIGHT: weights}
        chunk = CountedChunk(stored, weights.astype(np.float64), None, 1, self._cutflow)
        chunk.record_cut(ALL_EVENTS, slice(None))
        if self._has_sections:
            sections = golden.pack(ids["run"], ids["luminosityBlock"])
            self._sections.add(sections)
            if self._sections.mask is not None:
                chunk.certified = self._sections.mask(sections)
                chunk.record_cut(CERTIFIED, chunk.certified)
        return chunk

    def _count_generated(
        self, size: int, read: Read, preserved: Preserved, ids: dict[str, NDArray[Any]]
    ) -> CountedChunk:
        if preserved:
            self._refuse_runs("a weight that preserves the normalisation")
        stored = {**ids, GEN_WEIGHT: self._gen_weights(size, read)}
        weights = stored[GEN_WEIGHT].astype(np.float64)
        if self._settings.sign_only:
            weights = np.sign(weights)
        if self._settings.stitch_bins:
            stored[STITCH_BIN] = bin_of_events(self._settings.stitch_bins, size, read, self._name)

        factors = {name: np.asarray(values, np.float64) for name, values in preserved.items()}
        for variation, factor in factors.items():
            if not np.isfinite(factor).all():
                raise AnalysisError(
                    f"A weight that preserves the normalisation is NaN or infinite ({variation}) "
                    f"in {self._name}. It must be finite for every event, before any cut."
                )
        chunk = CountedChunk(stored, weights, factors.get(NOMINAL), self._bins, self._cutflow)
        counted = np.ones(size)
        if (model := self._settings.gen_model) is not None:
            # A file of a scan has the flags of its own models only.
            flag = read(runs_tree.MODEL_FLAG + model) if size and model in self.models else None
            chunk.certified = np.zeros(size, np.bool_) if flag is None else np.asarray(flag, bool)
            counted, weights = counted * chunk.certified, weights * chunk.certified
        if size and self._settings.normalization == "rescaled":
            weights = weights * self._rescaling(read)
        self._counted.append(
            Summary(
                generated=tuple(map(int, chunk.sum_per_bin(counted))),
                sums={
                    variation: chunk.sum_per_bin(weights * factor)
                    for variation, factor in {NOMINAL: np.ones(1), **factors}.items()
                },
            )
        )
        return chunk

    def _gen_weights(self, size: int, read: Read) -> NDArray[Any]:
        weights = np.asarray(read(GEN_WEIGHT)) if size else np.empty(0, "f4")
        if bad := np.count_nonzero(~np.isfinite(weights)):
            raise InputError(
                f"{self._name} has a NaN or infinite {GEN_WEIGHT} in {bad} or more events. "
                "Leave the file out of the dataset."
            )
        return weights

    def _rescaling(self, read: Read) -> NDArray[np.float64]:
        factors = np.asarray(read(runs_tree.RESCALE), np.float64)
        if not np.isfinite(factors).all():
            raise InputError(
                f"{self._name} has a NaN or infinite {runs_tree.RESCALE}. Leave the file out."
            )
        return factors

    def _read_not_selected(self, start: int, stop: int, branch: str) -> Any:
        if branch not in branches_of(self._not_selected):
            raise InputError(
                f"{NOT_SELECTED} in {self._name} has no branch {branch!r}, which the sum "
                "of weights needs for every generated event. Keep it in the skim."
            )
        return self._not_selected[branch].array(entry_start=start, entry_stop=stop)

    def _tree_if_any(self, name: str) -> Any:
        return self._file[name] if name in self._file else None  # noqa: SIM401
