"""The entries of processes.yaml, with each meta-process expanded into one process per point."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from FLAF.composition import Symmetry
from FLAF.config.layers import LayeredEntries
from FLAF.config.records import Note
from FLAF.config.validation import ConfigPlace, convert, validate_known
from FLAF.errors import ConfigError, suggest

Symmetrize = bool | Literal["up", "down"] | None
Transfer = float | tuple[str, str]


@dataclass(frozen=True)
class UpDownEntry:
    """One entry of a process's `systematics`: datasets, or expressions under `from_data`."""

    up: Any = None
    down: Any = None
    symmetrize: Symmetrize = None

    def __post_init__(self) -> None:
        # All ways to leave a side blank mean the same: it is not given.
        for side in ("up", "down"):
            if (written := getattr(self, side)) is False or written in ([], ""):
                object.__setattr__(self, side, None)
        if self.up is None and self.down is None:
            raise ValueError("expected up, down or both.")
        if self.symmetrize in ("up", "down") and getattr(self, str(self.symmetrize)) is None:
            raise ValueError(f"symmetrize mirrors {self.symmetrize}, which is not given.")

    @property
    def symmetry(self) -> Symmetry | None:
        """How to symmetrise. An Up or Down given alone is mirrored, unless `symmetrize: false`."""
        if None not in (self.up, self.down) or self.symmetrize is False:
            return symmetry_of(self.symmetrize)
        return "down" if self.up is None else "up"

    def datasets(self, place: ConfigPlace) -> Iterator[tuple[str, ...]]:
        """Yield the names of the alternative samples of Up, and then of Down."""
        for side in (self.up, self.down):
            yield () if side is None else convert(side, tuple[str, ...], place)


def symmetry_of(written: Symmetrize) -> Symmetry | None:
    if isinstance(written, str):
        return written
    return "average" if written else None


@dataclass(frozen=True)
class FromDataEntry:
    regions: dict[str, str]
    transfer: Transfer | dict[str, Transfer] = 1.0
    weight: str | float | None = None
    subtract: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not self.regions:
            raise ValueError("regions is empty. Write { PREDICTED_IN: MEASURED_IN }.")


@dataclass(frozen=True)
class _Processor:
    config: str | None = None
    name: Any = None
    useDatasetCrossSection: bool = False
    # CMS FLAF uses these keys to find and schedule its stitching code, which is built in here.
    module: Any = None
    stages: Any = None
    dependency_level: Any = None


@dataclass(frozen=True)
class _MetaSetup:
    dataset_name_pattern: str
    parameters: tuple[str, ...]
    process_name: str
    name_pattern: str | None = None
    to_plot: bool | list[Any] | None = None
    plot_color: tuple[str, ...] = ()


@dataclass(frozen=True)
class _ProcessEntry:
    name: str | None = None
    color: str | None = None
    color_mplhep: str | None = None
    datasets: tuple[str, ...] | None = None
    sub_processes: tuple[str, ...] | None = None
    processors: tuple[dict[str, Any], ...] = ()
    to_plot: bool = True
    is_meta_process: bool = False
    meta_setup: Any = None
    selection: str | bool | None = None
    from_data: FromDataEntry | None = None
    systematics: dict[str, UpDownEntry] = field(default_factory=dict)


@dataclass(frozen=True)
class ProcessDefinition:
    """A process, or one point of a meta-process, with its entry."""

    name: str
    place: ConfigPlace
    entry: _ProcessEntry
    label: str
    color: str | None
    stitching_file: str | None
    meta_process: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    plotted_by_default: bool = False

    @property
    def names(self) -> list[str]:
        """The names by which weights.yaml may refer to it."""
        return [name for name in (self.name, self.meta_process) if name]


class ProcessDefinitions:
    """The entries of processes.yaml. Each is read on first use, so unused ones cannot fail."""

    def __init__(self, entries: LayeredEntries, dataset_names: Iterable[str]) -> None:
        self._entries = entries
        self._dataset_names = tuple(dataset_names)
        self._read: dict[str, tuple[list[ProcessDefinition], list[Note]]] = {}
        self.notes: list[Note] = []

    def find(self, name: str, used_at: ConfigPlace) -> list[ProcessDefinition]:
        """Return the process of this name, or all points of the meta-process of this name."""
        if name in self._entries.values:
            found, notes = self._entry(name)
            self.notes += notes
            return found
        points, fault = {}, ""
        for meta, written in self._entries.values.items():
            if isinstance(written, dict) and written.get("is_meta_process"):
                try:
                    points.update({point.name: point for point in self._entry(meta)[0]})
                except ConfigError as error:
                    fault = f" It may be a point of a meta-process that has a fault: {error}"
        if name not in points:
            near = suggest(name, [*self._entries.values, *points]) or fault
            raise used_at.error(
                f"there is no process {name!r} in {self._entries.default_file}.{near}"
            )
        self.notes += self._entry(points[name].meta_process or name)[1]
        return [points[name]]

    def _entry(self, name: str) -> tuple[list[ProcessDefinition], list[Note]]:
        if name not in self._read:
            written, place = self._entries.entry(name), self._entries.place(name)
            self._read[name] = _read_entry(name, written, place, self._dataset_names)
        return self._read[name]


def _read_entry(
    name: str, written: Any, place: ConfigPlace, dataset_names: tuple[str, ...]
) -> tuple[list[ProcessDefinition], list[Note]]:
    notes: list[Note] = []
    entry, _ = validate_known(written, _ProcessEntry, place, notes)
    if entry.from_data:
        for key in ("datasets", "sub_processes", "selection", "processors", "is_meta_process"):
            if getattr(entry, key):
                raise (place / key).error(
                    "a process with from_data is made from the model's data. Remove this key."
                )
    elif not entry.is_meta_process and not {"datasets", "sub_processes"} & set(written or ()):
        raise place.error(
            "expected datasets, sub_processes or from_data. If it has none, write 'datasets: []'."
        )
    for key in entry.systematics:
        (place / "systematics").name("systematic", key)
    label, color = entry.name or name, entry.color_mplhep or entry.color
    file = _stitching_file(entry.processors, place / "processors", notes)
    definition = ProcessDefinition(name, place, entry, label, color, file)
    if not entry.is_meta_process:
        if entry.meta_setup is not None:
            notes.append((place / "meta_setup").note("no effect without is_meta_process.", True))
        return [definition], notes
    if entry.sub_processes:
        raise (place / "sub_processes").error("a meta-process takes datasets only.")
    setup, _ = validate_known(entry.meta_setup, _MetaSetup, place / "meta_setup", notes)
    points = _points(setup, entry.datasets, dataset_names, place)
    return _expanded(definition, setup, points, notes), notes


def _stitching_file(
    processors: tuple[dict[str, Any], ...], place: ConfigPlace, notes: list[Note]
) -> str | None:
    files = []
    for written in processors:
        keys = {key: value for key, value in written.items() if key != "class"}
        processor, _ = validate_known(keys, _Processor, place, notes)
        code = str(written.get("class", "Stitcher"))
        if "stitch" not in code.lower() or not (
            processor.config or processor.useDatasetCrossSection
        ):
            raise place.error(
                f"FLAF cannot run the processor {processor.name or code!r}. It knows stitching, "
                "with a 'config' file; do anything else in the producer."
            )
        if unused := [k for k in ("module", "class", "stages", "dependency_level") if k in written]:
            notes.append(place.note(f"{', '.join(unused)}: no effect, as stitching is built in."))
        if processor.useDatasetCrossSection:
            text = "no effect. Join the datasets of one sample with 'extends', or stitch by bins."
            notes.append((place / "useDatasetCrossSection").note(text, important=True))
        if processor.config:
            files.append(processor.config)
    if len(files) > 1:
        raise place.error("expected one stitching file. Use a sub-process for each.")
    return files[0] if files else None


def _points(
    setup: _MetaSetup, listed: tuple[str, ...] | None, known: tuple[str, ...], place: ConfigPlace
) -> dict[tuple[str, ...], list[str]]:
    """Group the `listed` datasets, or else the `known` ones that match, by parameter values."""
    place = place / "meta_setup" / "dataset_name_pattern"
    try:
        pattern = re.compile(setup.dataset_name_pattern)
    except (re.error, OverflowError) as error:
        raise place.error(f"not a regular expression: {error}.") from None
    if pattern.groups != len(setup.parameters):
        raise place.error(
            f"it has {pattern.groups} group(s) for {len(setup.parameters)} parameter(s)."
        )
    points: dict[tuple[str, ...], list[str]] = {}
    for dataset in known if listed is None else listed:
        if match := pattern.search(dataset) if listed else pattern.match(dataset):
            points.setdefault(match.groups(""), []).append(dataset)
        elif listed:
            raise place.error(f"it does not match the listed dataset {dataset!r}.")
    if not points and listed is None:
        raise place.error("it matches no dataset. If this era has none, write 'datasets: []'.")
    return points


def _expanded(
    meta: ProcessDefinition,
    setup: _MetaSetup,
    points: dict[tuple[str, ...], list[str]],
    notes: list[Note],
) -> list[ProcessDefinition]:
    place = meta.place / "meta_setup"
    if not isinstance(setup.to_plot, list):
        plotted = [] if setup.to_plot is False else list(points)
    else:
        plotted = [
            tuple(map(str, convert(point, tuple[str | int | float, ...], place / "to_plot")))
            for point in setup.to_plot
        ]
    expanded: dict[str, ProcessDefinition] = {}
    unmatched = list(plotted)
    for values, datasets in points.items():
        parameters = dict(zip(setup.parameters, values, strict=True))
        name = with_parameters(setup.process_name, parameters, place / "process_name")
        if name in expanded:
            raise (place / "process_name").error(
                f"two points are named {name!r}. Use each parameter."
            )
        rank = next((i for i, point in enumerate(plotted) if point in (values, (name,))), None)
        unmatched = [point for point in unmatched if point not in (values, (name,))]
        label = setup.name_pattern or (meta.label if "${" in meta.label else name)
        colors = setup.plot_color
        file = meta.stitching_file
        expanded[name] = replace(
            meta,
            name=name,
            label=with_parameters(label, parameters, place / "name_pattern", strict=False),
            color=colors[rank % len(colors)] if colors and rank is not None else meta.color,
            stitching_file=file and with_parameters(file, parameters, meta.place / "processors"),
            meta_process=meta.name,
            parameters=parameters,
            plotted_by_default=setup.to_plot is None,
            entry=replace(
                meta.entry,
                to_plot=meta.entry.to_plot and rank is not None,
                datasets=tuple(datasets),
                systematics={
                    key: _sides_at(sides, parameters, meta.place / "systematics" / key)
                    for key, sides in meta.entry.systematics.items()
                },
            ),
        )
    notes += [(place / "to_plot").note(f"no dataset is at {', '.join(p)}.") for p in unmatched]
    return list(expanded.values())


def _sides_at(sides: UpDownEntry, parameters: dict[str, str], place: ConfigPlace) -> UpDownEntry:
    """Return the alternative samples of one point of a meta-process."""
    up, down = (
        [with_parameters(name, parameters, place) for name in names]
        for names in sides.datasets(place)
    )
    return UpDownEntry(up, down, sides.symmetrize)


def with_parameters(
    text: str, parameters: dict[str, str], place: ConfigPlace, strict: bool = True
) -> str:
    """Fill in each ${NAME}. Unless `strict`, one unlike any parameter stays: it may be LaTeX."""

    def fill(match: re.Match[str]) -> str:
        if match[1] not in parameters and (strict or suggest(match[1], parameters)):
            raise place.error(f"{match[1]!r} is not a parameter.{suggest(match[1], parameters)}")
        return parameters.get(match[1], match[0])

    return re.sub(r"\$\{(\w+)\}", fill, text)
