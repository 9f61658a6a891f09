"""Runs a Producer over one NanoAOD file, and writes its tuple."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial, reduce
from operator import and_
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from FLAF.physics.events.arrays import Values, plain
from FLAF.physics.events.nanoaod import CHUNK_EVENTS, EventTree, TreeChunk, open_events
from FLAF.physics.events.rows import Rows
from FLAF.physics.events.source import Source
from FLAF.physics.kernels.lists import Array
from FLAF.physics.producer.api import MET_FLAGS, Rule
from FLAF.physics.producer.assembly import Assembly, select, select_shifted
from FLAF.physics.producer.batches import Batch, in_batches
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation
from FLAF.physics.producer.loading import load_producer
from FLAF.physics.producer.output import TupleOutput
from FLAF.physics.producer.program import ProducerProgram, grouped_by_changes
from FLAF.physics.producer.weights import weights_of
from FLAF.physics.tuples.columns import VariedColumn
from FLAF.physics.tuples.generator import Bookkeeper
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, Layout
from FLAF.physics.tuples.settings import TupleSettings
from FLAF.physics.tuples.stitching import names_in, with_defined
from FLAF.physics.tuples.summary import Summary

# The name of the last cutflow row, which is the only one that includes the producer's weights.
ALL_WEIGHTS = "all weights"


def produce(
    settings: TupleSettings,
    source: Source,
    name: str,
    target: Path,
    *,
    files: Mapping[str, Path],
    chunk_events: int | None = None,
    threads: int = 1,
) -> Summary:
    """Write the tuple of `source`, which messages call `name`. An error leaves no `target`.

    `files` maps the names that `events.file` accepts to local paths. `threads` decompress the
    input. Neither they nor `chunk_events` change the tuple's content.
    """
    with ExitStack() as stack:
        production = _Production(settings, source, name, target, files, threads, stack)
        for chunk in production.chunks(chunk_events):
            production.process(chunk)
        return production.finish()


def probe(
    settings: TupleSettings, source: Source, name: str, *, events: int, files: Mapping[str, Path]
) -> tuple[float, float, int]:
    """Time the first `events` events of a file, and keep no output.

    Returns the start-up time and the time per event in seconds, and the file's number of events.
    """
    began = perf_counter()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        sample, target = replace(settings, max_events=events), Path(folder, "probe.root")
        production = _Production(sample, source, name, target, files, threads=1, stack=stack)
        tree, entries = production.events, production.book.entries
        # A run on no events pays for imports and correction files, and reads no basket.
        production.process(TreeChunk(tree, 0, 0))
        started = perf_counter()
        for chunk in production.chunks(None):
            production.process(chunk)
        per_event = (perf_counter() - started) / entries if entries else 0.0
        production.finish()
    return perf_counter() - began - per_event * entries, per_event, tree.entries


class _Production:
    """Makes the tuple of one input file, chunk by chunk. `stack` closes both files."""

    def __init__(
        self,
        settings: TupleSettings,
        source: Source,
        name: str,
        target: Path,
        files: Mapping[str, Path],
        threads: int,
        stack: ExitStack,
    ) -> None:
        rules = load_producer(settings.definition).rules
        program = ProducerProgram(rules, _filters(settings.met_flags), settings.is_data)
        directory, events = stack.enter_context(open_events(source, name, settings.tree, threads))
        columns = [SELECTED, WEIGHT, *(rule.name for rule in program.columns)]
        self.events = events
        with events.file.decoding():
            self.book = Bookkeeper(settings, directory, events.tree, name)
        self._program = program
        self._context = ProducerContext(settings, name, files)
        self._output = TupleOutput(target, columns, stack)
        self._variations = program.shifted_variations() if settings.variations else []
        self._weight_names: set[str] = set()
        undefined = (one for one in names_in(settings.stitch_bins) if one not in events.catalogue)
        self._for_stitching = program.before_cuts(undefined, "The stitching file")
        program.check_targets(events.catalogue, settings.variations)

    def chunks(self, size: int | None) -> Iterator[TreeChunk]:
        """Yield the input in chunks of `size` events, or fewer if their output needs the memory."""
        return self.events.chunks(
            self.book.entries,
            lambda: min(size or CHUNK_EVENTS, self._output.next_chunk(len(self._variations))),
        )

    def process(self, chunk: TreeChunk) -> None:
        evaluation, rows = Evaluation(self._program, self._context, chunk), Rows.all(len(chunk))
        read = with_defined(partial(_as_stored, chunk), self._defined(evaluation, rows))
        counted = self.book.open_chunk(len(chunk), read, self._preserved(evaluation, rows))
        evaluation.start_cuts(rows if counted.certified is None else Rows.where(counted.certified))
        for passed, cut in enumerate(self._program.cuts, start=1):
            counted.record_cut(cut.name, evaluation.passing(passed).rows.index)
        nominal = select(evaluation)
        selections = [nominal, *select_shifted(evaluation, self._variations)]
        evaluation.close()
        if any(rule.kind == "weight" for rule in self._program.declared):
            counted.record_cut(ALL_WEIGHTS, nominal.events.index, nominal.weights.product)
        self._weight_names.update(nominal.weight_names)
        rows = Rows.union(*(one.events for one in selections))
        assembly = Assembly(selections, rows)
        self._output.write(
            {name: VariedColumn.of(values) for name, values in counted.columns(rows.index).items()}
            | {SELECTED: assembly.selected(), WEIGHT: assembly.weight(nominal.weights.varied)}
            | assembly.analyst_columns(),
            len(chunk),
        )

    def finish(self) -> Summary:
        context = self._context
        for label, amount in context.counters.items():
            self.book.count(label, amount)
        for trigger in context.absent_triggers:
            self.book.trigger_absent(trigger)
        preserved_in = partial(self._in_tree, self._preserved) if self._program.preserving else None
        defined_in = partial(self._in_tree, self._defined) if self._for_stitching else None
        with self.events.file.decoding():
            summary = self.book.finish(self._output.rows, preserved_in, defined_in)
        shifts = tuple(rule.name for rule in self._program.shifts if self._variations)
        names = tuple(sorted(self._weight_names))
        self._output.finish(Layout(context.settings.is_data, shifts, names))
        return summary

    def _preserved(self, nominal: Evaluation, rows: Rows) -> dict[str, Array]:
        """Return the product of the weights that preserve the normalisation, by variation."""
        rules = self._program.preserving
        if not rules:
            return {}
        weights = weights_of(nominal, rules, rows)
        products = {NOMINAL: weights.product, **weights.varied}

        def shifted(batch: Batch) -> dict[str, Array]:
            product = weights_of(batch, rules, batch.everything).product
            return dict(zip(batch.names, np.split(product, len(batch.names)), strict=True))

        for group in grouped_by_changes(self._variations):
            if not weights.reads.isdisjoint(group[0].changes):
                make = partial(Batch, nominal, start=rows, cuts=0)
                for found in in_batches(group, len(rows), make, shifted):
                    products |= found
        return products

    def _defined(self, nominal: Evaluation, rows: Rows) -> dict[str, Any]:
        """Return the defines and columns that the stitching bins cut on, by name."""
        rules = self._for_stitching if len(rows) else ()
        return {rule.name: plain(nominal.named(rule, rows)[0]) for rule in rules}

    def _in_tree(
        self, compute: Callable[[Evaluation, Rows], Any], tree: Any, start: int, stop: int
    ) -> Any:
        """Apply `_preserved` or `_defined` to some events of another tree."""
        events = EventTree(tree, self.events.file)
        events.catalogue.where = f"The tree {tree.name} of {self._context.name}"
        chunk = TreeChunk(events, start, stop)
        with closing(Evaluation(self._program, self._context, chunk)) as evaluation:
            return compute(evaluation, Rows.all(len(chunk)))


def _as_stored(chunk: TreeChunk, name: str) -> Any:
    """Return a branch as the file has it, for the bookkeeping."""
    numbers = chunk.numbers(name)
    return numbers.data if numbers.lists is None else plain(Values(numbers))


def _filters(met_flags: tuple[str, ...]) -> list[Rule]:
    def all_flags(events: Any) -> Any:
        return reduce(and_, (events[flag] != 0 for flag in met_flags))

    return [Rule("cut", MET_FLAGS, all_flags)] if met_flags else []
