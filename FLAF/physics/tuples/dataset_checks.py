"""Checks on all files of a dataset together, for faults that no single file shows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from FLAF.errors import ConfigError, InputError, suggest
from FLAF.physics.tuples.summary import Summary, total
from FLAF.text import some

ALL_EVENTS = "all events"
CERTIFIED = "certified"
#: As `genModel`, this takes all models of a signal scan as one sample.
ALL_MODELS = "all"
#: Marks a sampled event (see event_sample.py) that is compared by values not from the generator.
NOT_GENERATED = "?"


@dataclass(frozen=True)
class Answers:
    """A dataset's `normalization`, `genModel` and `allowRepeatedEvents` in datasets.yaml."""

    normalization: str | None = None
    gen_model: str | None = None
    allow_repeats: bool = False


def checked_total(
    dataset: str, files: Mapping[str, Summary], answers: Answers
) -> tuple[Summary, list[str]]:
    """Add up the summaries of a dataset's files, and raise if events would be miscounted.

    `files` is keyed by the name to show in messages. Warnings for the user are returned too.
    """
    summary = total(files.values())
    for trigger, events in summary.absent_triggers.items():
        if events and events == summary.events:
            raise InputError(
                f"No file of the dataset {dataset!r} has the trigger {trigger}. Check its "
                "spelling, or choose the triggers by events.era or events.dataset."
            )
    _check_models(dataset, summary, answers.gen_model)
    if answers.normalization == "runs":
        _refuse_repeated_runs(dataset, files)
    if summary.shared_runs and not answers.gen_model and summary.events > sum(summary.generated):
        raise ConfigError(
            f"The files of the dataset {dataset!r} hold {summary.events} events, but their "
            f"different Runs trees count only {sum(summary.generated)}, so they are not pieces of "
            "the same files. Use `normalization: runs_per_file` in datasets.yaml."
        )
    warnings = _check_certified(dataset, summary)
    return summary, warnings + ([] if answers.allow_repeats else _check_repeats(dataset, files))


def _check_certified(dataset: str, summary: Summary) -> list[str]:
    counts = {row.name: row.count for row in summary.cutflow}
    if summary.sums or not counts.get(ALL_EVENTS) or counts.get(CERTIFIED) != 0:
        return []
    fault = f"The golden JSON rejects all {counts[ALL_EVENTS]} events of the data set {dataset!r}"
    if summary.partial:
        # The first events of a file often lie in one section.
        return [f"{fault} that --test read. Is lumiFile that of this era?"]
    raise InputError(
        f"{fault}. Set lumiFile to the file of this era, or remove the data set from "
        "processes.yaml if none of its runs is certified."
    )


def _check_models(dataset: str, summary: Summary, chosen: str | None) -> None:
    models = summary.models
    shown = some(models, 5)
    if chosen is None and len(models) > 1:
        raise ConfigError(
            f"The dataset {dataset!r} is a signal scan of the models {shown}, which would share "
            f"one cross section. Name its point in datasets.yaml, as in `genModel: {models[0]}`, "
            f"or write `genModel: {ALL_MODELS}` if the cross section is that of all together."
        )
    if chosen is not None and chosen not in (ALL_MODELS, *models):
        raise ConfigError(
            f"The dataset {dataset!r} has `genModel: {chosen}` in datasets.yaml, but the models in "
            f"its files are: {shown or 'none'}.{suggest(chosen, models)}"
        )


def _refuse_repeated_runs(dataset: str, files: Mapping[str, Summary]) -> None:
    first_with: dict[str, str] = {}
    for name, summary in files.items():
        for entry in summary.runs_record.split():
            if entry not in first_with:
                first_with[entry] = name
                continue
            if first_with[entry] == name:
                fault = f"{name} of the dataset {dataset!r} has the same Runs entry more than once"
            else:
                fault = f"{first_with[entry]} and {name} of the dataset {dataset!r} have the same "
                fault += "Runs tree, or part of it"
            raise ConfigError(
                f"{fault}. Say in datasets.yaml why: `normalization: shared_runs` for pieces of a "
                "file that each repeat its tree, or `normalization: runs_per_file` for skims of "
                "different files whose trees happen to agree. Either may be merged by hadd."
            )


def _check_repeats(dataset: str, files: Mapping[str, Summary]) -> list[str]:
    """Stop if two files have events with the same ids and values, and warn where it is unclear."""
    events = [
        (name, *event.split(":"))
        for name, summary in files.items()
        for event in dict.fromkeys(summary.sampled_events)
    ]
    # If a dataset reuses event ids, about 1 in 10^5 pairs with equal ids also has equal rounded
    # values by chance. A thousand files have many such pairs, so three matches are then required.
    reuses_ids = len({event[1] for event in events}) < len({event[1:] for event in events})
    needed = 3 if reuses_ids else 1
    first_with: dict[tuple[str, str], str] = {}
    first_with_ids: dict[str, tuple[str, bool]] = {}
    shared = Counter[tuple[str, str]]()
    warnings: list[str] = []
    for name, ids, values in events:
        if values and (first := first_with.setdefault((ids, values), name)) != name:
            shared[first, name] += 1
            if shared[first, name] == needed:
                raise InputError(
                    f"{first} and {name} of the dataset {dataset!r} hold the same generated "
                    "events, as after a job that ran twice, so the statistical errors would be too "
                    "small. Leave one out, or add `allowRepeatedEvents: true` to the dataset if "
                    "this is meant."
                )
        is_generated = bool(values) and not values.startswith(NOT_GENERATED)
        first, other_is_generated = first_with_ids.setdefault(ids, (name, is_generated))
        if first != name and not (is_generated and other_is_generated) and not warnings:
            warnings.append(
                f"{first} and {name} of the dataset {dataset!r} share event ids, and lack the "
                "generator's values that would tell whether the events are the same. If they are, "
                "leave one file out: the statistical errors are then too small. "
                "`allowRepeatedEvents: true` on the dataset turns this warning off."
            )
    return warnings
