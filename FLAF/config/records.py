"""The resolved configuration, as frozen records of plain values.

Paths are as the analyst wrote them. A relative one starts at the analysis folder.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from FLAF.composition import Alternative, Subsample, Symmetry

Kind = Literal["data", "background", "signal"]
Normalization = Literal["runs", "events", "rescaled", "shared_runs", "runs_per_file", "embedded"]
Texts = tuple[str, ...]

#: The kind of process that each key of phys_models.yaml and nEventsPerFile means, in model order.
KINDS: dict[str, Kind] = {"backgrounds": "background", "signals": "signal", "data": "data"}
#: The settings that say where outputs go. Any that is unset takes the value of `fs_default`.
OUTPUT_STORES = ("fs_default", "fs_ana_tuple", "fs_ana_cache_tuple", "fs_hist_tuple", "fs_plots")


@dataclass(frozen=True)
class Overrides:
    """The settings that the command line overrides. `customisations` is `key=value,...`."""

    user_custom: str | None = None
    customisations: str = ""
    model: str | None = None


@dataclass(frozen=True)
class Settings:
    """The global settings. A field is annotated with its key in global.yaml, if the two differ.

    Each `fs_*` is a tuple of mirrors: paths or URLs that hold the same files.
    """

    phys_model: str = ""
    luminosity: float | None = None  # 1/pb; `EraConfig.luminosity` raises if it is unset
    energy: float | None = None  # TeV
    golden_json: Annotated[str, "lumiFile"] = ""  # as written, so maybe "none"; use `lumi_file`
    met_flags: Annotated[Texts, "MET_flags"] = ()
    cross_section_files: Annotated[Texts, "crossSectionsFile"] = ()
    nano_version: str | None = None
    nano_versions: Annotated[dict[Literal["data", "mc"], str], "nanoAODVersions"] = field(
        default_factory=dict
    )
    tree_name: Annotated[str, "treeName"] = "Events"
    merged_events: Annotated[
        int | dict[Literal["data", "signals", "backgrounds"], int], "nEventsPerFile"
    ] = field(default_factory=dict)  # as written; `events_per_file` has it by kind of process
    ana_tuple_def: Annotated[str | None, "anaTupleDef"] = None
    hist_tuple_def: Annotated[str | None, "histTupleDef"] = None
    variables: Texts = ()
    compute_unc_variations: bool = True
    compute_unc_histograms: bool = True
    remove_merged_inputs: bool = False
    signal_plot_scale: float | Literal["bkg"] = 1.0
    reuse_mc_from_era: str | None = None
    gen_weight_sign_only: Annotated[bool, "genWeight_sign_only"] = False
    max_dropped_fraction: float = 0.05
    chunk_events: int | None = None
    overflow: Literal["fold", "drop"] = "fold"
    simulated_toys: bool = False
    declared_keys: Annotated[Texts, "own_keys"] = ()
    fs_default: Texts = ("output",)
    fs_nano_aod: Annotated[Texts, "fs_nanoAOD"] = ()
    fs_ana_tuple: Annotated[Texts, "fs_anaTuple"] = ()
    fs_ana_cache_tuple: Annotated[Texts, "fs_anaCacheTuple"] = ()
    fs_hist_tuple: Annotated[Texts, "fs_HistTuple"] = ()
    fs_plots: Texts = ()

    @property
    def lumi_file_waived(self) -> bool:
        """Whether `lumiFile: none` asks for data without certification."""
        return self.golden_json.lower() == "none"

    @property
    def lumi_file(self) -> str | None:
        """The path of the golden JSON, if there is one."""
        return None if self.lumi_file_waived else self.golden_json or None

    @property
    def events_per_file(self) -> dict[Kind, int]:
        """The input events per merged file, for each kind of process that has it configured."""
        if isinstance(self.merged_events, int):
            return dict.fromkeys(KINDS.values(), self.merged_events)
        return {KINDS[key]: events for key, events in self.merged_events.items()}

    @property
    def fills_variations(self) -> bool:
        return self.compute_unc_variations and self.compute_unc_histograms


@dataclass(frozen=True)
class Directory:
    """The files in `<mirror>/<name>` whose names match the regular expression `pattern`."""

    mirrors: tuple[str, ...]
    name: str
    pattern: str


@dataclass(frozen=True)
class Dataset:
    """One sample. Its files are those of `files`, `directories` and `das_names` together.

    Extension samples that were declared as datasets of their own are already joined to it.
    """

    name: str
    process: str  # the first one, if selections divide it among several
    kind: Kind
    files: tuple[tuple[str, ...], ...] = ()  # per entry, the mirrors of a path, glob or URL
    directories: tuple[Directory, ...] = ()
    das_names: tuple[str, ...] = ()
    drop_files: tuple[str, ...] = ()  # shell patterns of files to skip; not for data
    normalization: Normalization | None = None
    gen_model: str | None = None  # its point of a signal scan, or "all"
    allow_repeats: bool = False  # whether its files may hold events twice, or another dataset's
    cross_section: str | None = None  # as written; `EraConfig.cross_section` gives the value
    metadata: dict[str, Any] = field(default_factory=dict)  # generator, eraLetter, mass, ...
    extensions: tuple[str, ...] = ()  # the declared datasets joined to this one
    reused_from: str | None = None  # the era that declares it, under reuse_mc_from_era
    is_alternative: bool = False  # whether it only gives a systematic, and no nominal events

    @property
    def is_data(self) -> bool:
        return self.kind == "data"

    @property
    def has_cross_section(self) -> bool:
        """Whether it is scaled to a cross section. Data and embedded samples are not."""
        return not self.is_data and self.normalization != "embedded"

    @property
    def is_varied(self) -> bool:
        """Whether it has shifts and weight variations: data and alternative samples have none."""
        return not self.is_data and not self.is_alternative


@dataclass(frozen=True)
class StitchingBin:
    name: str
    selection: str  # a cut on NanoAOD branches, in the spelling of `Expression.text`


@dataclass(frozen=True)
class Stitching:
    """Datasets that overlap in phase space, and together share the cross section of each bin.

    The cross sections are not stored here but in `EraConfig.bin_cross_sections`, so that changing
    one does not make the tuples stale.
    """

    name: str  # the process or sub-process that declares it
    file: str
    datasets: tuple[str, ...]
    bins: tuple[StitchingBin, ...]


@dataclass(frozen=True)
class Process:
    """One process of the model, with sub-processes flattened and meta-processes expanded."""

    name: str
    label: str
    color: str | None  # as written: color_mplhep if given, else color
    kind: Kind
    subsamples: tuple[Subsample, ...]  # may be empty in an era that has no such sample
    to_plot: bool = True
    meta_process: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)
    stitching: tuple[Stitching, ...] = ()  # each covers some of `datasets`
    alternatives: tuple[Alternative, ...] = ()
    plotted_by_default: bool = False  # a point of a meta-process that has no `to_plot`
    from_data: bool = False  # whether it is one of `EraConfig.estimates`

    @property
    def datasets(self) -> tuple[str, ...]:
        """The datasets of its nominal events."""
        return tuple(dict.fromkeys(one.dataset for one in self.subsamples))

    @property
    def all_subsamples(self) -> tuple[Subsample, ...]:
        """Its subsamples, followed by those of its alternative samples."""
        others = (one for each in self.alternatives for one in (*each.up, *each.down))
        return tuple(dict.fromkeys((*self.subsamples, *others)))

    @property
    def has_events(self) -> bool:
        return bool(self.subsamples) or self.from_data


@dataclass(frozen=True)
class Variable:
    """A histogrammed quantity, as one category shows it."""

    name: str
    expression: str  # in the spelling of `Expression.text`
    edges: tuple[float, ...]  # what is filled
    rebin_edges: tuple[float, ...]  # what is shown and fitted: exact members of `edges`
    x_title: str
    y_title: str | None = None
    log_x: bool = False
    log_y: bool = False
    max_y_sf: float | None = None
    divide_by_bin_width: bool = False
    blind: tuple[tuple[float, float], ...] = ()  # sorted and disjoint; (-inf, inf) hides all
    categories: tuple[str, ...] | None = None  # where it is filled; None for all
    plot_categories: tuple[str, ...] = ()  # where it is also drawn
    systematics: bool = True
    #: For each efficiency plot, the categories of its numerator and its denominator.
    efficiencies: dict[str, tuple[str, str]] = field(default_factory=dict)
    #: For a two-dimensional variable: the names of its x and y variables, and the y axis.
    var_list: tuple[str, ...] = ()
    y: "Variable | None" = None
    log_z: bool = False

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.expression,) if self.y is None else (self.expression, self.y.expression)


@dataclass(frozen=True)
class NormSystematic:
    """A weight variation. Histograms are `<process>_<name>Up` and `<process>_<name>Down`.

    `up`, `down` and `nominal` are its expression with `{scale}` set to Up, Down and Central. They
    are None if the entry only renames or restricts the producer's weight variation `key`.
    """

    key: str
    name: str
    up: str | None
    down: str | None
    nominal: str | None
    processes: tuple[str, ...]  # the model's simulated processes that it varies; may be empty
    datasets: frozenset[str]  # their datasets; fewer if it names only a sub-process
    #: The subsamples of those datasets that belong to other processes, and are not varied.
    unvaried: tuple[Subsample, ...] = ()

    def varies(self, subsample: Subsample) -> bool:
        return subsample.dataset in self.datasets and subsample not in self.unvaried


@dataclass(frozen=True)
class ShapeSystematic:
    """The name that histograms give to the producer's shift `key`."""

    key: str
    name: str


@dataclass(frozen=True)
class Systematics:
    norm: tuple[NormSystematic, ...] = ()
    shape: tuple[ShapeSystematic, ...] = ()
    #: How each systematic is symmetrised, if it is, by its name in histograms.
    symmetries: dict[str, Symmetry] = field(default_factory=dict)


@dataclass(frozen=True)
class Note:
    """A message about a setting that has no effect.

    `flaf check` prints all notes. Every run prints those that are `important` for reading a result.
    """

    text: str
    important: bool = False

    def __str__(self) -> str:
        return self.text
