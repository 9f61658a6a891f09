"""The units of the declared steps, linked to the units that write their inputs."""

from collections.abc import Sequence
from glob import escape, glob
from itertools import product
from typing import NamedTuple

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Code, Place, Recipe, Unit, UnitId
from FLAF.engine.core.patterns import PatternIndex, matches
from FLAF.engine.runner.disposal import replaced
from FLAF.errors import UsageError, suggest
from FLAF.steps.declared.command import ACTION, Command, InputPatterns, StepInvocation
from FLAF.steps.declared.schema import FILE, DeclaredStep, fill, place_of
from FLAF.steps.declared.writers import Writer, Writers, nearest_output
from FLAF.steps.histograms import configured_variables
from FLAF.steps.planning.plan import Plan, per_plan

#: All YAML steps keep their receipts here, so a file's earlier step is found even if it is renamed.
RECEIPTS = ".steps"


class _UpstreamUnit(NamedTuple):
    unit: Unit
    #: The folder that its patterns start from.
    store: str
    #: Whether a selection, such as --dataset, changes what it writes.
    partial: bool


def declared_steps(plan: Plan) -> dict[str, DeclaredStep]:
    """Return the YAML steps, upstream first. Raises for a wrong entry, an overlap or a cycle."""
    return _writers(plan).ordered


def upstream_steps(plan: Plan, step: str) -> list[str]:
    """The declared and built-in steps that a step's units read from."""
    return list(dict.fromkeys(n.id.step for u in declared_units(plan, step) for n in u.needs))


def declared_units(plan: Plan, step: str) -> list[Unit]:
    """Return a step's selected units. Raises for an input without a producer, or absent `code`."""
    writers = _writers(plan)
    if step not in writers.steps:
        known = f" Its steps are: {', '.join(writers.steps)}." if writers.steps else ""
        raise UsageError(f"{FILE} has no step {step!r}.{suggest(step, writers.steps) or known}")
    return [_planned(plan, one).unit for one in writers.outputs[step] if writers.is_selected(one)]


def replaced_units(plan: Plan, todo: Sequence[Unit]) -> list[Unit]:
    """Return the units of earlier versions of steps.yaml whose files `todo` will overwrite."""
    invocations = {unit: unit.item for unit in todo if isinstance(unit.item, StepInvocation)}
    index = PatternIndex(
        (f"{invocation.store.path}/{pattern}", invocation.store.roots)
        for invocation in invocations.values()
        for pattern in invocation.outputs
    )

    def is_rewritten(place: Place) -> bool:
        return any(roots == place.roots for roots, _ in index.overlapping(escape(place.path)))

    folders = {unit.receipt_base.folder for unit in invocations}
    anchors = replaced(plan.records.listings, folders, invocations, is_rewritten)
    return [Unit(UnitId("", "", key=str(anchor)), None, anchor=anchor) for anchor in anchors]


@per_plan
def _writers(plan: Plan) -> Writers:
    return Writers(plan)


@per_plan
def _planned(plan: Plan, writer: Writer) -> _UpstreamUnit:
    writers = _writers(plan)
    step, outputs = writers.steps[writer.step], writers.outputs[writer.step][writer]
    inputs = tuple(fill(template, writer.values) for template in step.inputs)
    reads, partial = _reads(plan, writer, inputs)
    label = _selection(plan) if partial else ""
    store = plan.store(writer.era).join(*(("partial", label) if label else ()))
    # Sorted, so that reordering the inputs or the datasets redoes nothing.
    producers = sorted(reads, key=lambda producer: producer.unit.id)
    sources = tuple(InputPatterns(producer.store, tuple(reads[producer])) for producer in producers)
    unit = Unit(
        UnitId(*writer[:3], " ".join(filter(None, (writer.variable, label)))),
        _recipe(plan, writer),
        needs=[producer.unit for producer in producers],
        item=StepInvocation(fill(step.run, writer.values), sources, inputs, store, outputs),
        identity=digest([writer.values, [producer.unit.id for producer in producers]]),
        # The receipt is not named after the eras, so a run over other eras replaces it too.
        anchor=plan.store(writer.era).join(
            RECEIPTS, f"{writer.step}.{digest([label, sorted(outputs)])}"
        ),
    )
    plan.records.accepted.apply([unit])
    return _UpstreamUnit(unit, store.path, partial)


def _reads(
    plan: Plan, reader: Writer, inputs: Sequence[str]
) -> tuple[dict[_UpstreamUnit, list[str]], bool]:
    """Return the patterns to copy from each upstream unit, and whether the input is partial.

    It is partial if a selection such as --dataset has changed it.
    """
    writers = _writers(plan)
    wanted: list[tuple[str, str, list[tuple[Writer, str]]]] = [
        ("inputs", pattern, [(writer, pattern) for writer in writers.of_pattern(pattern)])
        for pattern in inputs
    ]
    wanted += [
        (
            "needs",
            name,
            [(w, p) for w in writers.of_step(name, reader) for p in writers.outputs[name][w]],
        )
        for name in writers.steps[reader.step].needs
    ]
    reads: dict[_UpstreamUnit, list[str]] = {}
    partial = False
    for key, asked, candidates in wanted:
        produced = False
        for writer, pattern in candidates:
            if not writers.is_selected(writer):
                partial = True
                continue
            for producer in _producers(plan, writer, pattern):
                reads.setdefault(producer, []).append(pattern)
                produced = True
                partial |= producer.partial or _is_extra(plan, writer, reader)
        if not produced:
            hint = nearest_output(asked, writers.steps, reader.values) * (key == "inputs")
            within = " within this selection" if candidates and _selection(plan) else ""
            raise (place_of(reader.step) / key).error(
                f"nothing produces {asked!r} for {reader}{within}.{hint} "
                "Inputs are other steps' outputs; a file of the analysis folder belongs in `code`."
            )
    return reads, partial


def _is_extra(plan: Plan, writer: Writer, reader: Writer) -> bool:
    """Tell whether the writer is for an unlisted variable that only --variables asks for.

    The reader's own variable never counts as extra.
    """
    if not plan.request.variables or writer.variable in ("", reader.variable):
        return False
    return writer.variable not in configured_variables(plan, writer.era)


def _producers(plan: Plan, writer: Writer, pattern: str) -> list[_UpstreamUnit]:
    if writer.step in _writers(plan).steps:
        return [_planned(plan, writer)]
    files = _built_in_files(plan, *writer[:3])
    return list(dict.fromkeys(files[path] for path in files if matches(pattern, path)))


@per_plan
def _built_in_files(plan: Plan, step: str, era: str, dataset: str) -> dict[str, _UpstreamUnit]:
    """Return the unit that writes each of a built-in step's files, by its path in the store."""
    request, own = plan.request, plan.workspace.prefix
    selected = f"{own}/partial/{plan.selection}"
    stores = selected, own, request.ana_tuple_version, request.ana_cache_version
    files = {}
    for unit in plan.units(step, era, dataset or None):
        for place in unit.outputs:
            store = next(one for one in stores if one and place.path.startswith(f"{one}/"))
            name = place.path.removeprefix(f"{store}/")
            files[name] = _UpstreamUnit(unit, store, store == selected)
    return files


def _selection(plan: Plan) -> str:
    names = sorted(set(plan.request.variables))
    variables = f"{'+'.join(names)[:60]}_{digest(names)[:6]}" if names else ""
    return "+".join(filter(None, (plan.selection, variables)))


def _recipe(plan: Plan, writer: Writer) -> Recipe:
    writers = _writers(plan)
    step = writers.steps[writer.step]
    entries = tuple(fill(entry, writer.values) for entry in step.code)

    def planned() -> Recipe:
        command = Command(
            step.run, *(tuple(sorted(x)) for x in (step.inputs, step.needs, step.outputs))
        )
        code = _code(plan, writer.step, entries) if entries else None
        return plan.records.reads.tracked(Recipe(ACTION, 1, command, code, guess=60.0), store)

    store = plan.store(writer.era)
    recipe = plan.once(("declared recipe", writer.step, entries, store), planned)
    files = recipe.code.digests if recipe.code else {}
    for file, pattern in product(files, writers.outputs[writer.step][writer]):
        if matches(pattern, file):
            raise (place_of(writer.step) / "code").error(
                f"{file} also matches the output {pattern!r}, and would pass for one."
            )
    return recipe


def _code(plan: Plan, step: str, entries: Sequence[str]) -> Code:
    root, files = plan.workspace.root, []
    for entry in entries:
        pattern = f"{entry.rstrip('/')}/**" if (root / entry).is_dir() else entry
        found = [
            name
            for name in sorted(glob(pattern, root_dir=root, recursive=True))
            if (root / name).is_file() and "__pycache__" not in name.split("/")
        ]
        if not found:
            beside = (str(path.relative_to(root)) for path in (root / entry).parent.glob("*"))
            raise (place_of(step) / "code").error(
                f"{entry!r} matches no file in {root}.{suggest(entry, beside)}"
            )
        files += found
    programs = [name for name in files if name.endswith(".py")]
    return plan.records.library.code(programs, files=files, named=False)
