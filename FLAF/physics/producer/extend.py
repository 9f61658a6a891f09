"""Runs a Producer over an existing tuple, and writes its columns to a new friend file.

A friend holds further columns for the same rows, like a friend tree in ROOT.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.branches import BranchCatalogue, SharedLists
from FLAF.physics.events.rows import Rows
from FLAF.physics.events.trees import branch_data
from FLAF.physics.kernels.caching import cached_method
from FLAF.physics.kernels.lists import Array, Lists, Pick, pick_events
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer.assembly import Assembly, SelectedEvents, select, select_shifted
from FLAF.physics.producer.batches import Batch, in_batches, unchanged_cuts
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation
from FLAF.physics.producer.loading import load_producer
from FLAF.physics.producer.output import TupleOutput
from FLAF.physics.producer.program import (
    WHICH_SHIFT,
    ProducerProgram,
    Variation,
    grouped_by_changes,
    lengths_of,
)
from FLAF.physics.producer.weights import finite
from FLAF.physics.tuples.columns import Column, VariedColumn
from FLAF.physics.tuples.layout import (
    GEN_WEIGHT,
    SELECTED,
    WEIGHT,
    Layout,
    systematic_of,
    variations_of,
)
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.summary import CutRow, Summary, add_cutflows
from FLAF.physics.tuples.weigh import ZSTD_LEVEL, Weigher

# Few enough rows for some twenty weights to stay in the processor's cache.
CHUNK_ROWS = 2**15


def extend(
    settings: TupleSettings,
    sources: Sequence[Source],
    target: Path,
    *,
    files: Mapping[str, Path],
    chunk_events: int | None = None,
    weigher: Weigher | None = None,
) -> Summary:
    """Write the friend of `sources`: the event ids and the producer's columns, for every row.

    With cuts it also holds `selected`, and with weights `weight`, each combined with what the
    sources have. The summary's cutflow counts rows, and has no weight sums.

    With a `weigher` the friend is a HistTuple, with the final weights. Without one it is not
    compressed, because it is only ever copied into another file.
    """
    program = ProducerProgram(load_producer(settings.definition).rules, (), settings.is_data)
    with open_tuples(sources) as tuples, ExitStack() as stack:
        names = [SELECTED] if program.cuts else []
        names += [WEIGHT] if program.weights or weigher else []
        names += [rule.name for rule in program.columns]
        output = TupleOutput(target, names, stack, level=ZSTD_LEVEL if weigher else None)
        # Payloads always have `variations`, so for them only the AnaTuple can tell.
        varied = settings.variations if weigher else bool(tuples.files[0].record.layout.variations)
        program.knows_all_shifts = varied and not settings.is_data
        context = ProducerContext(settings, tuples.name, files)
        extension = _Extension(program, context, tuples)
        start, longest = 0, chunk_events or min(tuples.chunk_rows(), CHUNK_ROWS)
        while True:
            size = min(longest, output.next_chunk(extension.shifts), tuples.rows - start)
            chunk = Chunk(tuples, start, start + size)
            columns = extension.columns(chunk)
            if weigher:
                # A function that cannot cope with no events gives no column for such a chunk.
                blanks = dict.fromkeys(names, VariedColumn.of(np.zeros(size)))
                blanks = {name: one for name, one in blanks.items() if name not in tuples}
                final = weigher.weights(*chunk.extended(blanks | columns, extension.layout()))
                columns[WEIGHT] = final
            output.write(columns, size)
            if (start := start + size) == tuples.rows:
                break
        output.finish(weigher.layout(extension.layout()) if weigher else extension.layout())
    return Summary(
        events=tuples.rows,
        rows=tuples.rows,
        cutflow=add_cutflows([extension.cutflow]),
        counters=dict(context.counters),
    )


class _TupleChunk:
    """A chunk of a tuple, as an `InputChunk`."""

    def __init__(self, catalogue: BranchCatalogue, stored: Chunk) -> None:
        self.catalogue = catalogue
        self.stored = stored
        self.start = stored.start
        self._shared = SharedLists()

    @cached_method
    def numbers(self, name: str) -> Numbers:
        return self._as_numbers(name, self.stored.column(name))

    @cached_method
    def variations(self, name: str) -> Numbers:
        """Return a column's values under all its variations, ordered event by event."""
        return self._as_numbers(name, self.stored.with_variations(name).varied)

    def lists(self, name: str) -> Lists | None:
        return self.numbers(name).lists

    def check(self) -> None:
        """Do nothing: the reader's errors pass through the analyst's code unchanged."""

    def _as_numbers(self, name: str, column: Column) -> Numbers:
        content, counts = branch_data(column)
        return Numbers(content, None if counts is None else self._shared(name, counts))


class _StoredBatch(Batch):
    """A batch of variations whose values are read from the input tuple, and not computed."""

    chunk: _TupleChunk

    def lists(self, name: str, rows: Rows) -> Lists | None:
        if lengths_of(name) in self.changes:
            return self.branch(name, rows).lists
        return super().lists(name, rows)

    def _first_rows(self) -> Rows:
        if SELECTED not in self.changes:
            return self.everything
        return self.everything.subset(self.branch(SELECTED, self.everything).data)

    def _changed(self, name: str, rows: Rows) -> Numbers:
        stored, numbers = self.chunk.stored.with_variations(name).names, self.chunk.variations(name)
        return numbers.pick(self._stored_pick(stored, rows, numbers.lists)).widened()

    @cached_method
    def _stored_pick(self, stored: tuple[str, ...], rows: Rows, lists: Lists | None) -> Pick:
        """Return the indices of `rows` in a column that has a value per event and variation."""
        if lists is not None:
            return pick_events(lists, self._stored_pick(stored, rows, None).slots)
        variation, event = self.origins(rows)
        places = np.array([stored.index(one) for one in self.names])
        return Pick(event * len(stored) + places.take(variation), None)


class _Extension:
    """Computes the columns of a friend, chunk by chunk."""

    def __init__(self, program: ProducerProgram, context: ProducerContext, tuples: Tuples) -> None:
        self.cutflow: list[CutRow] = []
        self._program = program
        self._context = context
        self._tuples = tuples
        self._catalogue = BranchCatalogue(
            tuples.name, tuples.columns, tuples.type_of, is_tuple=True
        )
        self._weight_names: set[str] = set()
        varied = context.settings.variations
        self._own_shifts = tuple(rule.name for rule in program.shifts if varied)
        # The producer always runs under the tuple's shifts, or the friend would look unshifted.
        self._stored = _stored_variations(tuples)
        self._own = program.shifted_variations() if varied else []
        self.shifts = len(self._own) + sum(one.changes != {WEIGHT} for one in self._stored)
        for rule in (*program.corrections, *program.preserving):
            raise AnalysisError(
                f"{context.settings.definition}: {rule} needs the events before any cut, so it "
                "belongs in the anaTupleDef. Here, a column replaces the tuple's of the same name."
            )
        program.shift_names = [*tuples.layout.shifts, *program.shift_names]
        self._refuse_taken_names(self._own_shifts)
        program.check_targets(self._catalogue, varied)

    def columns(self, chunk: Chunk) -> dict[str, VariedColumn]:
        program = self._program
        evaluation = Evaluation(program, self._context, _TupleChunk(self._catalogue, chunk))
        evaluation.start_cuts(Rows.where(chunk.selected()))
        for passed, cut in enumerate(program.cuts, start=1):
            self.cutflow.append(CutRow(cut.name, len(evaluation.passing(passed).rows), (), ()))
        # A tuple column that this producer's shifts change is stored again, with its variations.
        shifted = {name for variation in self._own for name in variation.changes} - {WHICH_SHIFT}
        branches = sorted(shifted - {rule.name for rule in program.columns})
        nominal, rows = select(evaluation, branches), Rows.all(len(chunk))
        selections = [nominal, *select_shifted(evaluation, self._own, branches)]
        # A weight variation needs a run of its own only if it changes a column that was read.
        read = {*branches, *(name for one in evaluation.results.values() for name in one.reads)}
        read |= {WHICH_SHIFT, SELECTED}
        followed = [one for one in self._stored if not read.isdisjoint(one.changes)]
        for group in grouped_by_changes(followed):
            start, cuts = rows, 0
            if SELECTED not in group[0].changes:
                cuts = unchanged_cuts(evaluation, group[0].changes)
                start = evaluation.passing(cuts).rows
            make = partial(_StoredBatch, evaluation, start=start, cuts=cuts)
            selections += in_batches(group, len(start), make, partial(select, branches=branches))
        evaluation.close()
        assembly = Assembly(selections, rows)
        # Without event ids, another unchanged column still gives the friend its rows.
        copied = self._tuples.event_ids or (GEN_WEIGHT,)
        columns = {name: VariedColumn.of(chunk.column(name)) for name in copied}
        self._refuse_taken_names(nominal.weight_names)
        self._weight_names.update(nominal.weight_names)
        if program.cuts:
            columns[SELECTED] = assembly.selected()
        if program.weights:
            columns[WEIGHT] = assembly.weight(self._varied_weights(nominal, chunk, followed))
        return columns | assembly.analyst_columns()

    def layout(self) -> Layout:
        old = self._tuples.layout
        shifts = (*old.shifts, *self._own_shifts)
        weights = (*old.weight_variations, *sorted(self._weight_names))
        return Layout(old.is_data, shifts, weights, old.normalised)

    def _varied_weights(
        self, nominal: SelectedEvents, chunk: Chunk, followed: Sequence[Variation]
    ) -> dict[str, Array]:
        """Return the tuple's weight times the producer's, for weight variations not `followed`."""
        of_producer, index = nominal.weights, nominal.events.index
        of_tuple = set(variations_of(self._tuples.layout.weight_variations))
        of_tuple -= {one.name for one in followed}
        varied = {name: chunk.weight(name).take(index) * of_producer.product for name in of_tuple}
        stored = chunk.weight().take(index)
        varied |= {name: stored * product for name, product in of_producer.varied.items()}
        return {name: finite(product, self._context) for name, product in varied.items()}

    def _refuse_taken_names(self, names: Sequence[str]) -> None:
        layout = self._tuples.layout
        known = {*layout.shifts, *map(systematic_of, layout.weight_variations)}
        for name in sorted(known.intersection(map(systematic_of, names))):
            raise AnalysisError(
                f"{self._context.settings.definition}: {self._tuples.name} already has a "
                f"variation named {name!r}. Choose another name."
            )


def _stored_variations(tuples: Tuples) -> list[Variation]:
    """Return the tuple's variations, each with the names of the columns that it changes."""
    shifts = variations_of(tuples.layout.shifts)
    changes = {
        name: {WHICH_SHIFT} if name in shifts else set() for name in tuples.layout.variations
    }
    for column in tuples.columns:
        reads = [column, lengths_of(column)] if tuples.type_of(column).jagged else [column]
        for name in changes.keys() & tuples.variations_of(column):
            changes[name].update(reads)
    return [Variation(name, frozenset(columns)) for name, columns in changes.items() if columns]
