"""`flaf why`: says which units a run would make, and which change is the cause."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from textwrap import fill, indent

from FLAF.cli.production import add_plan_arguments, read_plan
from FLAF.cli.run import import_task, is_own_task
from FLAF.engine.core.graph import Unit
from FLAF.errors import UsageError
from FLAF.garbage import without_collecting
from FLAF.registry.steps import EVERYTHING
from FLAF.status.reasons import AffectedUnits, reasons_to_run
from FLAF.status.stages import Stage, Stages, plan_stages, units_of_task
from FLAF.steps.tuples import TupleItem
from FLAF.text import counted, some

HELP = "say what would run, and which file, config key or input is the cause"

_REASONS = 30


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", metavar="TASK", default=EVERYTHING, help="default: all")
    parser.add_argument("--all", action="store_true", help="name every unit")
    add_plan_arguments(parser)
    parser.epilog = "TASK may be your own workflow, as module.Class, with its own options."
    parser.set_defaults(passes_on=lambda args: is_own_task(args.task))


@without_collecting(long_lived=True)
def run(args: Namespace) -> int:
    stages = Stages()
    if is_own_task(args.task):
        total, reasons = _reasons_of_workflow(args)
    elif args.task.rpartition(".")[2] == EVERYTHING:
        plan = read_plan(args)
        stages = plan_stages(plan)
        total, reasons = reasons_to_run(plan, stages.all_units())
    else:
        plan = read_plan(args)
        total, reasons = reasons_to_run(plan, units_of_task(plan, args.task))
    if total:
        print(f"{counted(total, 'unit')} would run.")
    elif not stages.faults:
        print("Nothing would run: all is fresh.")
    shown = list(reasons.items())[: None if args.all else _REASONS]
    for reason, effects in shown:
        print("", reason, *_lines(effects, args.all), sep="\n")
    if len(shown) < len(reasons):
        print(f"\n--all adds {counted(len(reasons) - len(shown), 'reason')}.")
    for message, faulty in stages.stages_by_fault().items():
        steps = some(list(dict.fromkeys(step for step, _ in faulty)))
        print(f"\nCannot plan {steps}:\n{indent(message, '  ')}")
    return int(bool(stages.faults))


def _reasons_of_workflow(args: Namespace) -> tuple[int, dict[str, AffectedUnits]]:
    """Explain a user's workflow, whose task is made from the same options as in `law run`."""
    from luigi.cmdline_parser import CmdlineParser

    from FLAF.lawbridge.command_line import refuse_bad_options
    from FLAF.lawbridge.workflows.task import Workflow

    cls = import_task(args.task)
    if not issubclass(cls, Workflow):
        raise UsageError(f"{args.task} is no FLAF.Workflow, so it keeps no record of its inputs.")
    options = [word for word in args.typed if word != "--all"]
    options.remove(args.task)
    refuse_bad_options(cls.task_family, options)
    with CmdlineParser.global_instance([cls.task_family, *options, "--dry-run=True"]) as line:
        task = line.get_task_obj()
        plan = task.new_plan(read_only=True)
        return reasons_to_run(plan, list(task.units(plan).values()))


def _lines(effects: AffectedUnits, in_full: bool) -> list[str]:
    stages: dict[Stage, list[Unit]] = {}
    for unit in effects.direct:
        stages.setdefault(unit.id[:2], []).append(unit)
    lines = []
    for (step, era), units in stages.items():
        names = [name for unit in units if (name := _name(unit))]
        head = f"  {step} {era}, {counted(len(units), 'unit')}"
        if in_full:
            lines += [head, *(f"    {name}" for name in names)]
        else:
            lines.append(f"{head}: {some(names, 2)}" if names else head)
    if later := Counter(unit.id.step for unit in effects.downstream):
        text = ", ".join(f"{step}({count:,})" for step, count in later.items())
        wrapped = fill(f"and so: {text}", 96, initial_indent="  ", subsequent_indent="    ")
        lines.append(wrapped.replace("(", " ("))
    return lines


def _name(unit: Unit) -> str:
    if isinstance(unit.item, TupleItem):
        return f"{unit.id.dataset} {unit.item.file.name.rpartition('/')[2]}"
    return " ".join(filter(None, unit.id[2:]))
