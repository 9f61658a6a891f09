"""An era's friends (the payloads and classifier scores added to AnaTuples) and what each reads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from FLAF.config.validation import ConfigPlace, validate_known
from FLAF.errors import ConfigError, suggest
from FLAF.expressions.syntax import parse
from FLAF.physics.ml.settings import ClassifierSection, ScoreSettings
from FLAF.steps.planning.plan import Plan, per_plan

_PAYLOADS = ConfigPlace("global.yaml", ("payload_producers",))
_CLASSIFIERS = ConfigPlace("global.yaml", ("classifiers",))
# These names become the start of column names, where two underscores mark a variation.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")


@dataclass(frozen=True)
class PayloadSection:
    """One entry of `payload_producers`. With neither a `definition` nor `sums` it is not run."""

    definition: str | None = None
    dependencies: tuple[str, ...] = ()
    sums: dict[str, str] = field(default_factory=dict)
    #: The expressions in whose bins the `sums` are taken, each with its bin edges.
    by: dict[str, tuple[float, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Classifier:
    section: ClassifierSection
    score: ScoreSettings
    #: The eras that it is trained on, joined as in "A+B".
    era: str


@dataclass(frozen=True)
class Friends:
    payloads: dict[str, PayloadSection]
    classifiers: dict[str, Classifier]

    @property
    def names(self) -> list[str]:
        return sorted([*self.payloads, *self.classifiers])

    def read_by(self, name: str) -> list[str]:
        """Return the payloads and scores that `name` reads, directly or not."""
        if name in self.classifiers:
            return self.read_by_classifier(self.classifiers[name].score)
        return self._with_dependencies(self.payloads[name].dependencies, (name,))

    def read_by_classifier(self, score: ScoreSettings) -> list[str]:
        """Return the payloads whose columns a classifier reads, and all that those read."""
        texts = (*score.features, score.selection)
        columns = {column for text in texts for column in parse(text).names}
        owners = [name for name in self.payloads if any(c.startswith(f"{name}_") for c in columns)]
        found = self._with_dependencies(owners, ())
        for other in sorted(self.classifiers.keys() & {*columns, *found}):
            raise (_CLASSIFIERS / score.name).error(
                f"it reads the score {other!r}, directly or through a payload. That score was "
                "trained on the events that this one must not see. Use its features instead."
            )
        return found

    def _with_dependencies(self, names: Iterable[str], path: tuple[str, ...]) -> list[str]:
        found = set()
        for name in names:
            if name in path:
                raise _PAYLOADS.error(f"dependencies form a circle: {' -> '.join((*path, name))}.")
            found.add(name)
            if name in self.payloads:
                found.update(
                    self._with_dependencies(self.payloads[name].dependencies, (*path, name))
                )
        return sorted(found)


@per_plan
def configured_friends(plan: Plan, era: str) -> Friends:
    """Return an era's payload producers and classifiers, with their dependencies checked."""
    friends = Friends(_payloads(plan, era), _classifiers(plan, era))
    for name in friends.payloads.keys() & friends.classifiers.keys():
        raise (_CLASSIFIERS / name).error("a payload producer has the same name. Rename one.")
    for name, payload in friends.payloads.items():
        for other in set(payload.dependencies) - set(friends.names):
            raise (_PAYLOADS / name / "dependencies").error(
                f"{other!r} is neither a classifier nor a payload producer with a `definition`."
                + suggest(other, friends.names)
            )
    for name in friends.names:
        friends.read_by(name)
    return friends


def _payloads(plan: Plan, era: str) -> dict[str, PayloadSection]:
    payloads = {}
    for name, written in plan.config(era).section("payload_producers", dict[str, Any]).items():
        place = _PAYLOADS / name
        section, others = validate_known(written, PayloadSection, place)
        if section.definition is None and not section.sums:
            plan.remark(
                f"{place}: not run, since it has no `definition`. Set that to a Python file that "
                "holds a FLAF.Producer; RDataFrame modules cannot be loaded."
            )
            continue
        if others:
            plan.remark(f"{place}: FLAF does not act on {', '.join(others)}.")
        for word in (name, *section.sums):
            _check_name(word, place)
        sums = {key: _canonical(text, place / "sums" / key) for key, text in section.sums.items()}
        if section.by and not sums:
            raise (place / "by").error("it gives the bins of `sums`, and there are none.")
        for text, edges in section.by.items():
            if len(edges) < 2 or not all(low < high for low, high in pairwise(edges)):
                raise (place / "by" / text).error("expected two or more rising bin edges.")
        by = {_canonical(text, place / "by"): edges for text, edges in section.by.items()}
        payloads[name] = PayloadSection(section.definition, section.dependencies, sums, by)
    return payloads


def _classifiers(plan: Plan, era: str) -> dict[str, Classifier]:
    config, classifiers = plan.config(era), {}
    for name, section in config.section("classifiers", dict[str, ClassifierSection]).items():
        place = _CLASSIFIERS / name
        _check_name(name, place)
        selection = section.selection
        if selection != ClassifierSection.selection:
            selection = config.categories.get(selection, selection)
        score = ScoreSettings(
            name,
            tuple(_canonical(text, place / "features") for text in section.features),
            section.folds,
            _canonical(selection, place / "selection"),
            section.missing,
        )
        trained_on = "+".join(sorted(set(section.eras or plan.eras)))
        classifiers[name] = Classifier(section, score, trained_on)
    return classifiers


def _check_name(name: str, place: ConfigPlace) -> None:
    if not _NAME.fullmatch(name):
        raise place.error(
            f"{name!r} cannot be part of a column's name. Start with a letter, and use letters, "
            "digits and single underscores."
        )


def _canonical(text: str, place: ConfigPlace) -> str:
    try:
        return parse(text).text
    except ConfigError as error:
        raise place.error(error) from None
