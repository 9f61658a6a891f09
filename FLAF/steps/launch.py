"""Checks a run's options, and builds the `Assignment`: all that the driver needs for the run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from FLAF.engine.backends.batch.script import log_folder
from FLAF.engine.core.cost import Basis
from FLAF.engine.core.graph import Unit, UnitId, barrier, borrowed, closure
from FLAF.engine.records.history import read_costs
from FLAF.engine.runner.assignment import Assignment, RunOptions, StepSetup, open_backend
from FLAF.engine.storage.locations import list_folder, open_storage
from FLAF.errors import ConfigError, UsageError, suggest
from FLAF.registry.backends import BACKENDS
from FLAF.registry.options import Choices, StepOptions
from FLAF.registry.steps import PROBE, SPLIT_HISTOGRAMS, STEPS, TUPLES
from FLAF.steps.declared.planning import replaced_units
from FLAF.steps.declared.schema import read_steps
from FLAF.steps.planning import bundles
from FLAF.steps.planning.plan import Plan
from FLAF.steps.planning.scheduling import sections, step_policy
from FLAF.steps.trial.preflight import try_before_submitting


def assign(
    plan: Plan, targets: Sequence[Unit], options: Callable[[str], StepOptions], choices: Choices
) -> Assignment:
    """Returns what the driver needs to make `targets`. `options` gives each step's options."""
    setup = cache(partial(_setup, plan, options))
    stages: dict[tuple[str, str], list[Unit]] = {}
    for unit in closure(targets).values():
        if unit.recipe:
            stages.setdefault(unit.id[:2], []).append(unit)
    for (step, era), units in stages.items():
        policy, job, _ = setup(step, era)
        if step == TUPLES and policy.batch:
            # Listing inputs is quick, and waiting for all lets jobs be packed from all files.
            lists = list(dict.fromkeys(earlier for unit in units for earlier in unit.after))
            _come_after(units, barrier(UnitId(step, era, "", "the lists of inputs"), lists))
            if not policy.tasks_per_job:
                _await_probes(plan, era, units, setup(step, era))
        if job.bundle and policy.batch and (packed := bundles.awaited(plan, step, era)):
            _come_after(units, barrier(UnitId(step, era, "", "the bundles' contents"), packed))

    backend = partial(
        open_backend,
        plan.workspace,
        plan.config(plan.eras[0]).section,  # a run has one site: that of its first era
        bundles=bundles.bundles_for_jobs(plan),
        choices=choices,
        only_local=all(BACKENDS[setup(*stage).policy.backend].local for stage in stages),
    )
    return Assignment(
        plan.records,
        targets,
        setup,
        backend,
        _run_options(plan, choices),
        superseded=partial(replaced_units, plan),
        preflight=partial(try_before_submitting, plan, setup),
        regrouped=partial(_regrouped, plan),
    )


def log_folders(plan: Plan, stages: Sequence[tuple[str, str]], chosen: StepOptions) -> list[str]:
    folders = []
    for step, era in stages:
        policy, job, store = _setup(plan, lambda _: chosen, step, era)
        folder = log_folder(plan.workspace, store, step, era, job.bundle)
        folders.append(str(folder if policy.batch else plan.workspace.job_folder(step, era)))
    return folders


def _setup(plan: Plan, options: Callable[[str], StepOptions], step: str, era: str) -> StepSetup:
    chosen = options(step)
    if step in STEPS and STEPS[step].on_submit_host:
        chosen = StepOptions(retries=chosen.retries)
    policy = step_policy(chosen, *sections(plan.config(era)), reads_nano=step == TUPLES)
    return StepSetup(policy, chosen.job, plan.store(era))


def _run_options(plan: Plan, choices: Choices) -> RunOptions:
    configs = [plan.config(era) for era in plan.eras]
    cap = choices.parallel_jobs
    if cap is None:
        cap = min(sections(config)[0].parallel_jobs or 10**9 for config in configs)
    dispose = {TUPLES} if choices.delete_inputs_after_merge else set()
    if all(config.settings.remove_merged_inputs for config in configs):
        dispose.add(SPLIT_HISTOGRAMS)
    # A new file of any data set changes which events of the others are duplicates. Without their
    # per-file tuples, all data of the era would have to be read from NanoAOD again.
    data = (
        (TUPLES, config.era, name)
        for config in configs
        for name, dataset in config.datasets.items()
        if dataset.is_data
    )
    driver = sections(configs[0])[1]
    # As in law, 0 means no cap.
    return driver.run_options(
        choices, parallel_jobs=cap or 10**9, dispose=frozenset(dispose), keep=frozenset(data)
    )


def _await_probes(plan: Plan, era: str, units: list[Unit], setup: StepSetup) -> None:
    """Makes each dataset whose run time is still a guess wait for a short job that measures it."""
    if plan.request.test or not sections(plan.config(era))[0].probe_enabled:
        return
    costs = replace(read_costs(plan.workspace, [era]), timeouts={})
    datasets: dict[str, list[Unit]] = {}
    for unit in units:
        datasets.setdefault(unit.id.dataset, []).append(unit)
    for name, of_dataset in datasets.items():
        if costs.estimate(of_dataset[0], setup.policy).basis is Basis.GUESSED:
            _come_after(of_dataset, *plan.units(PROBE, era, name))


def _come_after(units: Sequence[Unit], earlier: Unit) -> None:
    for unit in units:
        unit.after = (*unit.after, earlier)


def _regrouped(plan: Plan, todo: Sequence[Unit]) -> list[Unit]:
    """Return the files that an earlier grouping of inputs left in the folders of these units."""
    leftovers = []
    steps = {name for name, step in STEPS.items() if step.whole_folders}
    for scope in {unit.id[:3] for unit in todo if unit.id.step in steps}:
        outputs = [unit.outputs[0] for unit in plan.units(*scope)]
        folder = outputs[0].folder
        names = plan.records.listings.folder(folder).receipts.keys() - {out.name for out in outputs}
        leftovers += [
            borrowed(UnitId(*scope, name.removesuffix(".root")), (folder.join(name),), "-")
            for name in names
        ]
    return leftovers


def check_options(plan: Plan, step: str) -> None:
    """Raises UsageError for an unknown variable or version, even if the step ignores it."""
    request = plan.request
    if request.variables:
        _check_variables(plan, step)
    if request.ana_tuple_version is not None:
        _check_version(plan, "--anaTuple-version", "fs_ana_tuple", request.ana_tuple_version)
    # --ana-version names both, also for an analysis that has no payloads.
    if (version := request.ana_cache_version) and version != request.ana_tuple_version:
        _check_version(plan, "--anaCache-version", "fs_ana_cache_tuple", version)


def _check_variables(plan: Plan, step: str) -> None:
    declared = None if step in STEPS else read_steps(plan.workspace.root).get(step)
    if declared and "variable" in declared.placeholders:
        return  # a command may take any variable, which its output names then show
    for name in plan.request.variables:
        faults = [_variable_error(plan, era, name) for era in plan.eras]
        if all(faults):
            raise UsageError(f"--variables {name}: {faults[0]}")
    if step in STEPS and STEPS[step].variables != "chosen":
        plan.remark(f"--variables has no effect on {step}.")


def _variable_error(plan: Plan, era: str, variable: str) -> str:
    config = plan.config(era)
    try:
        if variable not in config.settings.variables:
            config.variable(variable)
    except ConfigError as error:
        return str(error)
    return ""


def _check_version(plan: Plan, option: str, setting: str, version: str) -> None:
    for era in plan.eras:
        store = plan.store(era, setting, version)
        listing = list_folder(store)
        if listing.sizes or listing.outage:
            return
    others = open_storage(store.roots).listing("").sizes.keys() - {version}
    raise UsageError(f"{option} {version}: there is nothing in {store}.{suggest(version, others)}")
