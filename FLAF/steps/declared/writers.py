"""Works out from the file patterns which step writes which files, and so their dependencies."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import NamedTuple

from FLAF.config.analysis import check_name, known_eras
from FLAF.engine.core.patterns import PatternIndex
from FLAF.errors import suggest
from FLAF.registry.steps import OUTPUTS, STEPS
from FLAF.steps.declared.schema import (
    PLACEHOLDERS,
    DeclaredStep,
    fill,
    place_of,
    placeholders_in,
    read_steps,
)
from FLAF.steps.histograms import configured_variables
from FLAF.steps.planning.plan import Plan, per_plan, split_eras

#: What FLAF keeps below `<fs>/<version>` besides the outputs of its steps.
_RESERVED = {
    "partial/**": "the results of selections",
    "outdated/[0-9]*/**": "results that are no longer asked for",
    "test_[0-9]*/**": "test runs",
    "bundles/**": "bundles",
    "logs/**": "the logs of jobs",
    "flaf-reads/**": "the records of what the analysis code has read",
    "worker_files/**": "the files of jobs",
}


class Writer(NamedTuple):
    """A step for one era, dataset and variable: one unit of a YAML step, or some built-in units."""

    step: str
    era: str
    dataset: str = ""
    variable: str = ""

    @property
    def values(self) -> dict[str, str]:
        return dict(zip(PLACEHOLDERS, self[1:], strict=True))

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Writers:
    """Knows which step writes which files, for the whole model. It validates the YAML steps."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.steps = read_steps(plan.workspace.root)
        #: The output patterns of each writer, by step.
        self.outputs: dict[str, dict[Writer, tuple[str, ...]]] = {}
        for name, step in self.steps.items():
            eras = plan.eras if "era" in step.placeholders else [plan.combined_era]
            self.outputs[name] = {
                writer: tuple(fill(pattern, writer.values) for pattern in step.outputs)
                for era in eras
                for writer in self._writers(name, era, step.placeholders)
            }
        self._refuse_shared_outputs()
        self._add_reachable_built_ins()
        self._index = PatternIndex(
            (pattern, writer)
            for writers in self.outputs.values()
            for writer, patterns in writers.items()
            for pattern in patterns
        )
        self._found: dict[str, list[Writer]] = {}
        try:
            order = TopologicalSorter({name: self._upstream(name) for name in self.steps})
            #: The YAML steps, upstream first.
            self.ordered = {n: self.steps[n] for n in order.static_order() if n in self.steps}
        except CycleError as error:
            cycle = error.args[1]
            raise place_of(cycle[0]).error(
                f"the steps form a cycle, each making an input of the next: {' -> '.join(cycle)}. "
                "Narrow an input pattern, or move an output."
            ) from None

    def of_pattern(self, pattern: str) -> list[Writer]:
        """Returns the writers whose outputs may match a pattern without placeholders."""
        if pattern not in self._found:
            self._found[pattern] = sorted({one for one, _ in self._index.overlapping(pattern)})
        return self._found[pattern]

    def of_step(self, step: str, reader: Writer) -> list[Writer]:
        """Returns the writers of `step` that match the reader's era, dataset and variable."""
        shared = self.steps[reader.step].placeholders & self._placeholders(step)
        return sorted(
            writer
            for writer in self.outputs[step]
            if all(getattr(writer, name) in ("", getattr(reader, name)) for name in shared)
        )

    def is_selected(self, writer: Writer) -> bool:
        """Tell whether --dataset, --process and --variables leave a writer in the run."""
        chosen, variables = _selected_datasets(self._plan, writer.era), self._plan.request.variables
        return (writer.dataset in chosen if writer.dataset else bool(chosen)) and (
            not (writer.variable and variables) or writer.variable in variables
        )

    def _placeholders(self, step: str) -> set[str]:
        if step in self.steps:
            return self.steps[step].placeholders
        names = placeholders_in(" ".join(OUTPUTS[step]))
        # A step that runs once for the combined eras matches a reader of any era.
        return names if self._plan.eras[0] in self._plan.scopes(step) else names - {"era"}

    def _writers(self, step: str, era: str, placeholders: set[str]) -> Iterator[Writer]:
        plan, datasets, variables = self._plan, [""], [""]
        if "dataset" in placeholders:
            datasets = [name for one in split_eras(era) for name in plan.config(one).datasets]
        if "variable" in placeholders:
            asked = (check_name("variable", name) for name in plan.request.variables)
            variables = [*configured_variables(plan, era), *asked]
        for values in product(dict.fromkeys(datasets), dict.fromkeys(variables)):
            yield Writer(step, era, *values)

    def _add_reachable_built_ins(self) -> None:
        """Add the built-in steps' outputs that some YAML step may read."""
        steps = self.steps.values()
        read = PatternIndex((_widened(one), None) for step in steps for one in step.inputs)
        needed = {name for step in steps for name in step.needs}
        for name, templates in OUTPUTS.items():
            own = self.outputs[name] = {}
            for template in templates:
                if name in needed or any(read.overlapping(_widened(template))):
                    for era in self._plan.scopes(name):
                        for writer in self._writers(name, era, placeholders_in(template)):
                            own[writer] = (*own.get(writer, ()), fill(template, writer.values))

    def _refuse_shared_outputs(self) -> None:
        """Raises if two steps could write one file, also in eras that are not part of this run."""
        claims = [(pattern, f"FLAF, for {use},") for pattern, use in _RESERVED.items()]
        claims += [(_widened(one), name) for name, all_ in OUTPUTS.items() for one in all_]
        claims += [(f"{s.side_folder}/**", name) for name, s in STEPS.items() if s.side_folder]
        own = {
            writer: patterns
            for name in self.steps
            for writer, patterns in self.outputs[name].items()
        }
        others = sorted(set(known_eras(self._plan.workspace.root)) - set(self._plan.eras))
        elsewhere = {
            writer._replace(era=era)
            for writer in own
            if "era" in self.steps[writer.step].placeholders
            for era in others
        }
        claims += [(one, str(writer)) for writer, patterns in own.items() for one in patterns]
        claims += [
            (fill(pattern, writer.values), str(writer))
            for writer in sorted(elsewhere)
            for pattern in self.steps[writer.step].outputs
        ]
        index = PatternIndex(claims)
        for writer, patterns in own.items():
            for pattern in patterns:
                for other, file in index.overlapping(pattern):
                    if other != str(writer):
                        raise (place_of(writer.step) / "outputs").error(
                            f"{writer} and {other} could both write {file}. Each file has one "
                            f"producer, so narrow or move {pattern!r}."
                        )

    def _upstream(self, name: str) -> list[str]:
        step = self.steps[name]
        found = dict.fromkeys(step.needs)
        for reader in self.outputs[name]:
            for template in step.inputs:
                writers = self.of_pattern(fill(template, reader.values))
                found |= dict.fromkeys(writer.step for writer in writers)
        return list(found)


def nearest_output(
    pattern: str, steps: Mapping[str, DeclaredStep], values: Mapping[str, str]
) -> str:
    """Return a sentence that suggests the output which a misspelt pattern may have meant."""
    declared = (one for step in steps.values() for one in step.outputs)
    templates = [*declared, *(one for all_ in OUTPUTS.values() for one in all_)]
    wide = {name: value or "*" for name, value in values.items()}
    return suggest(pattern, {fill(template, wide) for template in templates} - {pattern})


@per_plan
def _selected_datasets(plan: Plan, era: str) -> set[str]:
    return {dataset.name for one in split_eras(era) for dataset in plan.datasets(one)}


def _widened(template: str) -> str:
    """Returns a pattern that matches the template for any values of its placeholders."""
    return fill(template, dict.fromkeys(PLACEHOLDERS, "?*"))
