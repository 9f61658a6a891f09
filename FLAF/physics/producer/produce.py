"""Runs a Producer over one NanoAOD file, and writes its tuple."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from operator import and_
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from FLAF.physics.events.arrays import Values, plain
from FLAF.physics.events.nanoaod import EventTree, TreeChunk, open_events
from FLAF.physics.events.rows import Rows
from FLAF.physics.events.source import Source
from FLAF.physics.kernels.lists import Array
from FLAF.physics.kernels.numbers import Numbers
from FLAF.physics.producer import assembly
from FLAF.physics.producer.api import MET_FLAGS, Rule
from FLAF.physics.producer.context import ProducerContext
from FLAF.physics.producer.evaluation import Evaluation
from FLAF.physics.producer.loading import load_producer
from FLAF.physics.producer.output import Output
from FLAF.physics.producer.program import ProducerProgram
from FLAF.physics.producer.settings import TupleSettings
from FLAF.physics.producer.variations import CORRECTED, Variation
from FLAF.physics.producer.weights import weights_of
from FLAF.physics.tuples.generator import Bookkeeper
from FLAF.physics.tuples.layout import NOMINAL, SELECTED, WEIGHT, Layout
from FLAF.physics.tuples.summary import Summary

# The last cutflow row of a producer that has weights. The rows above it are without them.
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

    `files` are those that `events.file` may give. The tuple does not depend on `chunk_events` or
    on `threads`, which decompress.
    """
    with _production(settings, source, name, target, files, threads) as production:
        for chunk in production.events.chunks(production.book.entries, chunk_events):
            production.process(chunk)
        return production.finish()


def probe(
    settings: TupleSettings, source: Source, name: str, *, events: int, files: Mapping[str, Path]
) -> tuple[float, float, int]:
    """The seconds to start on a file, the seconds per event, and the entries that the file has.

    Processes the first `events` events, and keeps nothing.
    """
    began = perf_counter()
    with TemporaryDirectory() as folder:
        sample, target = replace(settings, max_events=events), Path(folder, "probe.root")
        with _production(sample, source, name, target, files, threads=1) as production:
            tree, entries = production.events, production.book.entries
            # A run on no events pays for imports and correction files, and reads no basket.
            production.process(TreeChunk(tree, 0, 0))
            started = perf_counter()
            for chunk in tree.chunks(entries, None):
                production.process(chunk)
            per_event = (perf_counter() - started) / entries if entries else 0.0
            production.finish()
    return perf_counter() - began - per_event * entries, per_event, tree.entries


class _NanoChunk:
    """A chunk of NanoAOD as the input of an evaluation: the same in every variation."""

    def __init__(self, events: EventTree, chunk: TreeChunk) -> None:
        self.catalogue = events.catalogue
        self.check: Callable[[], None] = events.file.check
        self.rows = Rows(np.arange(len(chunk)), len(chunk))
        self._chunk = chunk

    def branches(self, variation: Variation) -> TreeChunk:
        return self._chunk

    def selected(self, variation: Variation) -> Rows:
        return self.rows

    def read(self, name: str) -> Any:
        """A branch as the file has it, for the bookkeeping."""
        content, lists = self._chunk.content(name), self._chunk.lists(name)
        return content if lists is None else plain(Values(Numbers(content, lists)))


class _Production:
    def __init__(
        self,
        program: ProducerProgram,
        context: ProducerContext,
        directory: Any,
        events: EventTree,
        output: Output,
    ) -> None:
        settings = context.settings
        self.events = events
        with events.file.decoding():
            self.book = Bookkeeper(settings.generator, directory, events.tree, context.name)
        self._program = program
        self._context = context
        self._output = output
        self._variations = [
            CORRECTED,
            *(program.shifted_variations() if settings.variations else ()),
        ]
        self._weight_names: set[str] = set()
        program.check_targets(events.catalogue, settings.variations)

    def process(self, chunk: TreeChunk) -> None:
        source = _NanoChunk(self.events, chunk)
        evaluation = Evaluation(self._program, self._context, source)
        counted = self.book.open_chunk(len(chunk), source.read, self._preserved(evaluation, source))
        if counted.certified is not None:
            source.rows = Rows.where(counted.certified)
        for passed, cut in enumerate(self._program.cuts, start=1):
            counted.record_cut(cut.name, evaluation.stage(CORRECTED, passed).rows.index)
        outcomes = [assembly.outcome_of(evaluation, variation) for variation in self._variations]
        evaluation.release()
        nominal, products = outcomes[0], [one.weights.product for one in outcomes]
        if any(rule.kind == "weight" for rule in self._program.declared):
            counted.record_cut(ALL_WEIGHTS, nominal.rows.index, nominal.weights.product)
        self._weight_names.update(nominal.weights.names)
        rows = Rows.union(*(one.rows for one in outcomes))
        self._output.write(
            {name: Numbers(values) for name, values in counted.columns(rows.index).items()}
            | assembly.selected_columns(outcomes, rows)
            | assembly.analyst_columns(outcomes, rows)
            | assembly.weight_columns(outcomes, products, nominal.weights.varied, rows)
        )

    def finish(self) -> Summary:
        context = self._context
        for label, amount in context.counters.items():
            self.book.count(label, amount)
        for trigger in context.absent_triggers:
            self.book.trigger_absent(trigger)
        preserved_in = self._preserved_in if self._program.preserving else None
        with self.events.file.decoding():
            summary = self.book.finish(self._output.rows, preserved_in)
        shifts = tuple(
            dict.fromkeys(variation.shift.name for variation in self._variations if variation.shift)
        )
        names = tuple(sorted(self._weight_names))
        self._output.finish(Layout(context.settings.is_data, shifts, names))
        return summary

    def _preserved(self, evaluation: Evaluation, source: _NanoChunk) -> dict[str, Array]:
        """On all events, the product of the weights that preserve the normalisation."""
        rules = self._program.preserving
        products: dict[str, Array] = {}
        for variation in self._variations if rules else ():
            weights = weights_of(evaluation, rules, variation, source.rows)
            if variation is CORRECTED:
                products = {NOMINAL: weights.product, **weights.varied}
            elif not weights.reads.isdisjoint(variation.changes):
                products[variation.name] = weights.product
        return products

    def _preserved_in(self, tree: Any, start: int, stop: int) -> dict[str, Array]:
        events = EventTree(tree, self.events.file)
        events.catalogue.where = f"The tree {tree.name} of {self._context.name}"
        source = _NanoChunk(events, TreeChunk(events, start, stop))
        evaluation = Evaluation(self._program, self._context, source)
        products = self._preserved(evaluation, source)
        evaluation.release()
        return products


@contextmanager
def _production(
    settings: TupleSettings,
    source: Source,
    name: str,
    target: Path,
    files: Mapping[str, Path],
    threads: int,
) -> Iterator[_Production]:
    rules = load_producer(settings.definition).rules
    program = ProducerProgram(rules, _filters(settings.met_flags), settings.is_data)
    with ExitStack() as stack:
        directory, events = stack.enter_context(open_events(source, name, settings.tree, threads))
        names = [SELECTED, WEIGHT, *(rule.name for rule in program.columns)]
        output = Output(target, names, stack)
        yield _Production(
            program, ProducerContext(settings, name, files), directory, events, output
        )


def _filters(met_flags: tuple[str, ...]) -> list[Rule]:
    def all_flags(events: Any) -> Any:
        return reduce(and_, (events[flag] != 0 for flag in met_flags))

    return [Rule("cut", MET_FLAGS, all_flags)] if met_flags else []
