"""weights.yaml: weight variations, and the names that variations have in histograms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from FLAF.composition import Subsample
from FLAF.config.cuts import read_expression, with_settings
from FLAF.config.layers import LayeredEntries
from FLAF.config.model_builder import PhysicsModel
from FLAF.config.processes import Symmetrize, symmetry_of
from FLAF.config.records import NormSystematic, Note, ShapeSystematic, Systematics
from FLAF.config.validation import ConfigPlace, convert, misspelling_of, validate_known
from FLAF.errors import ConfigError


@dataclass(frozen=True)
class _WeightsFile:
    norm: dict[str, Any] = field(default_factory=dict)
    shape: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _ShapeEntry:
    name: str | None = None
    symmetrize: Symmetrize = None


@dataclass(frozen=True)
class _NormEntry:
    name: str | None = None
    expression: str | None = None
    processes: tuple[str, ...] | None = None
    symmetrize: Symmetrize = None


def resolve_systematics(
    entries: LayeredEntries, values: dict[str, Any], model: PhysicsModel, computed: bool
) -> tuple[Systematics, list[Note]]:
    """Return the systematics of weights.yaml for this model, and notes on unused entries.

    `computed` says whether the run makes variations. If not, the entries' expressions and the
    global settings that they refer to are not needed.
    """
    notes: list[Note] = []
    for key, value in entries.values.items():
        validate_known({key: value}, _WeightsFile, ConfigPlace(entries.files[key]), notes)
    taken: dict[str, ConfigPlace] = {}

    def name_of(key: str, written: str | None, place: ConfigPlace, needed: bool) -> str:
        """Return a systematic's name without `{}` or `{scale}`, and refuse one that is taken."""
        text = (written or key).replace("{}", "").replace("{scale}", "")
        if "{" in text:
            text = with_settings(text, values, place / "name") if needed else key
        name = place.name("systematic", text)
        if taken.setdefault(name, place) != place:
            raise place.error(f"the name {name!r} is also that of {taken[name]}.")
        return name

    norms, shapes, symmetries = [], [], {}
    for key, (written, place) in _section(entries, "norm").items():
        norm, _ = validate_known(written, _NormEntry, place, notes)
        varied = _varied(norm.processes, model, place / "processes", notes)
        needed = computed and bool(varied)
        name = name_of(key, norm.name, place, needed)
        try:
            up, down, nominal = _expressions(norm.expression, values, place / "expression")
        except ConfigError:
            if needed:
                raise
            up = down = nominal = None
        datasets = frozenset(one.dataset for one in varied)
        processes = tuple(dict.fromkeys(varied.values()))
        unvaried = tuple(s for s in _simulated(model) if s.dataset in datasets and s not in varied)
        norms.append(NormSystematic(key, name, up, down, nominal, processes, datasets, unvaried))
        symmetries[name] = symmetry_of(norm.symmetrize)
    for key, (written, place) in _section(entries, "shape").items():
        shape, _ = validate_known(written, _ShapeEntry, place, notes)
        shapes.append(ShapeSystematic(key, name_of(key, shape.name, place, computed)))
        symmetries[shapes[-1].name] = symmetry_of(shape.symmetrize)
    wanted = {name: symmetry for name, symmetry in symmetries.items() if symmetry}
    return Systematics(tuple(norms), tuple(shapes), wanted), notes


def _section(entries: LayeredEntries, key: str) -> dict[str, tuple[Any, ConfigPlace]]:
    place = entries.place(key)
    section = convert(entries.values.get(key) or {}, dict, place)
    return {name: (written, place / name) for name, written in section.items()}


def _expressions(
    text: str | None, values: dict[str, Any], place: ConfigPlace
) -> Sequence[str | None]:
    if text is None:
        return [None, None, None]
    texts = [
        read_expression(text.replace("{}", "{scale}"), values | {"scale": scale}, place).text
        for scale in ("Up", "Down", "Central")
    ]
    if texts[0] == texts[1]:
        raise place.error("it has no {scale}, so Up and Down would be the same.")
    return texts


def _simulated(model: PhysicsModel) -> dict[Subsample, str]:
    """Map each simulated subsample to its process, leaving out the alternative samples."""
    simulated = (process for process in model.processes.values() if process.kind != "data")
    return {one: process.name for process in simulated for one in process.subsamples}


def _varied(
    named: tuple[str, ...] | None, model: PhysicsModel, place: ConfigPlace, notes: list[Note]
) -> dict[Subsample, str]:
    """Map each subsample that a systematic varies to its process in the model.

    `named` are the processes that the systematic is restricted to; None means all simulation.
    """
    if named is None:
        return _simulated(model)
    for name in sorted(model.from_data.keys() & set(named)):
        text = (
            f"{name} is estimated from data, so only the simulation that it subtracts is varied. "
            "To vary its weight, use `systematics` in processes.yaml."
        )
        notes.append(place.note(text, True))
    members = {one for name in named for one in model.members.get(name, ())}
    varied = {one: process for one, process in _simulated(model).items() if one in members}
    for name in named:
        if name not in model.members and (meant := misspelling_of(name, tuple(model.members))):
            notes.append(place.note(f"{name!r} is not in the model. Did you mean {meant!r}?", True))
        elif name not in model.members and varied:
            notes.append(place.note(f"{name!r} is not in the model."))
    if not varied:
        notes.append(place.note("it names no simulated process of the model, and varies nothing."))
    return varied
