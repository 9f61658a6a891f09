"""Runs a Producer over a tuple and its friends, and writes one more friend."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from FLAF.errors import AnalysisError
from FLAF.physics.events.branches import Catalogue, SharedLists
from FLAF.physics.events.rows import Rows
from FLAF.physics.events.trees import Flat, flat_of
from FLAF.physics.kernels.lists import Array, Lists
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer import assembly
from FLAF.physics.producer.assembly import VariationResult
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation
from FLAF.physics.producer.loading import load_producer
from FLAF.physics.producer.output import Output
from FLAF.physics.producer.program import ProducerProgram
from FLAF.physics.producer.settings import TupleSettings
from FLAF.physics.producer.variations import CORRECTED, Variation, lengths_of
from FLAF.physics.producer.weights import finite
from FLAF.physics.tuples.layout import (
    GEN_WEIGHT,
    NOMINAL,
    SELECTED,
    WEIGHT,
    Layout,
    split_name,
    variations_of,
)
from FLAF.physics.tuples.reader import Chunk, Source, Tuples, open_tuples
from FLAF.physics.tuples.summary import CutRow, Summary, add_cutflows
from FLAF.physics.tuples.writer import MAX_BASKET_ROWS


def extend(
    settings: TupleSettings,
    sources: Sequence[Source],
    target: Path,
    *,
    files: Mapping[str, Path],
    chunk_events: int | None = None,
) -> Summary:
    """Write the friend of `sources`: the event ids and the producer's columns, for every row.

    With cuts it also holds `selected`, and with weights `weight`, each combined with what the
    sources have. The summary's cutflow counts rows, and has no weight sums. The friend is not
    compressed, because it is only ever copied into another file.
    """
    program = ProducerProgram(load_producer(settings.definition).rules, (), settings.is_data)
    with open_tuples(sources) as tuples, ExitStack() as stack:
        names = ([SELECTED] if program.cuts else []) + ([WEIGHT] if program.weights else [])
        names += [rule.name for rule in program.columns]
        output = Output(target, names, stack, compressed=False)
        context = ProducerContext(settings, tuples.name, files)
        extension = _Extension(program, context, tuples)
        for chunk in tuples.chunks(chunk_events or MAX_BASKET_ROWS):
            output.write(extension.columns(chunk))
        output.finish(extension.layout())
    return Summary(
        events=tuples.rows,
        rows=tuples.rows,
        cutflow=add_cutflows([extension.cutflow]),
        counters=dict(context.counters),
    )


class _Columns:
    """A chunk of a tuple under one variation, with the interface of `Branches`."""

    def __init__(self, chunk: Chunk, variation: str, shared: SharedLists) -> None:
        self.start = chunk.start
        self._chunk = chunk
        self._variation = variation
        self._shared = shared
        self._read: dict[str, tuple[Flat, Lists | None]] = {}

    def __len__(self) -> int:
        return len(self._chunk)

    def content(self, name: str) -> Array:
        return self._column(name)[0].content

    def lists(self, name: str) -> Lists | None:
        return self._column(name)[1]

    def _column(self, name: str) -> tuple[Flat, Lists | None]:
        if name not in self._read:
            flat = flat_of(self._chunk.column(name, self._variation))
            self._read[name] = (
                flat,
                None if flat.counts is None else self._shared(name, flat.counts),
            )
        return self._read[name]


class _TupleChunk:
    """A chunk of a tuple as the input of an evaluation."""

    def __init__(self, tuples: Tuples, catalogue: Catalogue, chunk: Chunk) -> None:
        self.catalogue = catalogue
        self._tuples = tuples
        self._chunk = chunk
        self._shared = SharedLists()
        self._columns: dict[str, _Columns] = {}
        self._selected: dict[str, Rows] = {}

    def branches(self, variation: Variation) -> _Columns:
        name = _stored_variation(variation)
        if name not in self._columns:
            self._columns[name] = _Columns(self._chunk, name, self._shared)
        return self._columns[name]

    def selected(self, variation: Variation) -> Rows:
        stored = self._tuples.resolve(SELECTED, _stored_variation(variation))
        if stored not in self._selected:
            self._selected[stored] = Rows.where(self._chunk.selected(_stored_variation(variation)))
        return self._selected[stored]

    def check(self) -> None:
        """The reader's errors pass through the analyst's code as they are."""


class _Extension:
    def __init__(self, program: ProducerProgram, context: ProducerContext, tuples: Tuples) -> None:
        self.cutflow: list[CutRow] = []
        self._program = program
        self._context = context
        self._tuples = tuples
        self._catalogue = Catalogue(tuples.name, tuples.columns, tuples.type_of, is_tuple=True)
        self._weight_names: set[str] = set()
        varied = context.settings.variations
        self._own_shifts = tuple(rule.name for rule in program.shifts if varied)
        # The tuple's shifts are always followed: a friend without them would pass for unshifted.
        self._variations = [
            CORRECTED,
            *map(self._from_tuple, variations_of(tuples.layout.shifts)),
            *(program.shifted_variations() if varied else ()),
        ]
        for rule in (*program.corrections, *program.preserving):
            raise AnalysisError(
                f"{context.settings.definition}: {rule} needs the events before any cut, so it "
                "belongs in the anaTupleDef. Here, a column replaces the tuple's of the same name."
            )
        self._refuse_known(self._own_shifts)
        program.check_targets(self._catalogue, varied)

    def columns(self, chunk: Chunk) -> dict[str, Numbers]:
        program, variations = self._program, self._variations
        source = _TupleChunk(self._tuples, self._catalogue, chunk)
        evaluation = Evaluation(program, self._context, source)
        rows = Rows(np.arange(len(chunk)), len(chunk))
        for passed, cut in enumerate(program.cuts, start=1):
            count = len(evaluation.stage(CORRECTED, passed).rows)
            self.cutflow.append(CutRow(cut.name, count, (), ()))
        # A column of the tuple that a shift of ours changes is stored again, with its variations.
        shifted = {
            name for variation in variations if variation.shift for name in variation.changes
        }
        branches = sorted(shifted - {rule.name for rule in program.columns})
        outcomes = [
            assembly.outcome_of(evaluation, variation, branches) for variation in variations
        ]
        # Without event ids, another unchanged column still gives the friend its rows.
        copied = self._tuples.event_ids or (GEN_WEIGHT,)
        columns = {name: Numbers(chunk.column(name)) for name in copied}
        if program.cuts:
            columns |= assembly.selected_columns(outcomes, rows)
        if program.weights:
            columns |= self._weight_columns(outcomes, chunk, rows)
        evaluation.release()
        return columns | assembly.analyst_columns(outcomes, rows)

    def layout(self) -> Layout:
        old = self._tuples.layout
        shifts = (*old.shifts, *self._own_shifts)
        weights = (*old.weight_variations, *sorted(self._weight_names))
        return Layout(old.is_data, shifts, weights, old.normalised)

    def _weight_columns(
        self, outcomes: Sequence[VariationResult], chunk: Chunk, rows: Rows
    ) -> dict[str, Numbers]:
        """The tuple's weights times ours, where each variation is one's or the other's."""

        @cache
        def stored(variation: str, selected: Rows) -> Array:
            return chunk.weight(variation).take(selected.index)

        def times(variation: str, outcome: VariationResult, factor: Array) -> Array:
            return finite(stored(variation, outcome.rows) * factor, self._context)

        nominal, ours = outcomes[0], outcomes[0].weights
        self._refuse_known(ours.names)
        self._weight_names.update(ours.names)
        products = [times(_stored_variation(o.variation), o, o.weights.product) for o in outcomes]
        theirs = variations_of(self._tuples.layout.weight_variations)
        varied = {name: times(name, nominal, ours.product) for name in theirs}
        varied |= {name: times(NOMINAL, nominal, one) for name, one in ours.varied.items()}
        return assembly.weight_columns(outcomes, products, varied, rows)

    def _from_tuple(self, variation: str) -> Variation:
        changed = [name for name, own in map(split_name, self._tuples.stored) if own == variation]
        lengths = [lengths_of(name) for name in changed if self._tuples.type_of(name).jagged]
        return Variation(variation, frozenset([*changed, *lengths]))

    def _refuse_known(self, names: Sequence[str]) -> None:
        layout = self._tuples.layout
        for name in sorted(set(names) & {*layout.shifts, *layout.weight_variations}):
            raise AnalysisError(
                f"{self._context.settings.definition}: {self._tuples.name} already has a "
                f"variation named {name!r}. Choose another name."
            )


def _stored_variation(variation: Variation) -> str:
    return NOMINAL if variation.shift else variation.name
