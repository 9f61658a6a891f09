"""Puts the file and key of the configuration into messages about unknown names.

A column is found missing only on the worker. So a unit takes the places of its columns in its
`item`, which is not fingerprinted: moving a setting to another file makes nothing stale.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from FLAF.config.validation import ConfigPlace
from FLAF.errors import ConfigError, MissingColumn, suggest
from FLAF.expressions.syntax import parse
from FLAF.physics.ml.settings import ScoreSettings
from FLAF.steps.planning.plan import Plan, per_plan

#: For each column, the config files and keys that name it.
ColumnPlaces = Mapping[str, Sequence[ConfigPlace]]


def require_known(
    names: Iterable[str], known: Collection[str], kind: str, place: ConfigPlace
) -> None:
    """Raise ConfigError at `place` for the first of `names` that is not `known`."""
    for name in names:
        if name not in known:
            raise place.error(f"there is no {kind} {name!r}.{suggest(name, known)}")


@per_plan
def of_histograms(plan: Plan, era: str, variables: tuple[str, ...]) -> ColumnPlaces:
    config = plan.config(era)
    written = (
        (of_variable(plan, era, name), text)
        for name in variables
        for text in config.variable(name).expressions
    )
    own, cuts = _by_column([*written, *config.process_expressions.items()]), config.cut_places
    return {column: (*own.get(column, ()), *cuts.get(column, ())) for column in {*own, *cuts}}


def of_variable(plan: Plan, era: str, name: str) -> ConfigPlace:
    """Return where a variable's `expression` is written or, without one, where it is listed."""
    config = plan.config(era)
    if place := config.expression_place(name):
        return place
    if name in plan.request.variables:
        return ConfigPlace("--variables")
    return config.place("variables" if name in config.settings.variables else "statistics")


def of_classifier(plan: Plan, era: str, score: ScoreSettings) -> ColumnPlaces:
    place = plan.config(era).place("classifiers") / score.name
    features = ((place / "features", text) for text in score.features)
    return _by_column([*features, (place / "selection", score.selection)])


def of_sums(
    plan: Plan, era: str, payload: str, sums: Mapping[str, str], by: Iterable[str]
) -> ColumnPlaces:
    place = plan.config(era).place("payload_producers") / payload
    written = [(place / "sums" / key, text) for key, text in sums.items()]
    return _by_column([*written, *((place / "by", text) for text in by)])


def _by_column(written: Iterable[tuple[ConfigPlace, str]]) -> ColumnPlaces:
    places: dict[str, dict[ConfigPlace, None]] = {}
    for place, text in written:
        for column in parse(text).names:
            places.setdefault(column, {})[place] = None
    return {column: tuple(found) for column, found in places.items()}


@contextmanager
def naming(places: ColumnPlaces) -> Iterator[None]:
    """Put the file and key before the message about a missing column. It runs on the worker."""
    try:
        yield
    except MissingColumn as error:
        where = " and ".join(map(str, places.get(error.column, ["plot/histograms.yaml"])))
        raise ConfigError(f"{where}: {error}") from None
