"""The settings of event counting and normalisation, as records that can be fingerprinted."""

from dataclasses import dataclass
from typing import Annotated

from FLAF.physics.tuples.lumi import LumiRanges


@dataclass(frozen=True)
class StitchBin:
    """A part of the generator phase space: `selection` is a cut on NanoAOD branches."""

    name: str
    selection: str


@dataclass(frozen=True)
class GeneratorSettings:
    """How the events of one NanoAOD file are counted before any cut."""

    dataset: str
    is_data: bool
    # "runs", "shared_runs", "rescaled", "events", "embedded", or None to stop if it is unclear.
    normalization: str | None = None
    sign_only: bool = False
    stitch_bins: tuple[StitchBin, ...] = ()
    # The certified sections; None stands for `lumiFile: none`. Simulation ignores it.
    golden: LumiRanges | None = None
    # --test N
    max_events: int | None = None
    # The one model of a signal scan whose events are the dataset.
    gen_model: str | None = None


@dataclass(frozen=True)
class NormVariation:
    """A `norm` entry of weights.yaml, with `{scale}` filled in as Up, Down and Central."""

    name: str
    up: str
    down: str
    nominal: str


@dataclass(frozen=True)
class WeighSettings:
    """How the final weights of one dataset are formed, apart from the weight sums."""

    dataset: Annotated[str, "the dataset's name"]
    # In 1/pb.
    luminosity: float = 1.0
    # In pb: one per stitching bin, or just one. Data has none.
    cross_sections: Annotated[
        tuple[float, ...], "`crossSection` in datasets.yaml, or its value in `crossSectionsFile`"
    ] = ()
    sign_only: Annotated[bool, "`genWeight_sign_only`"] = False
    norm: Annotated[
        tuple[NormVariation, ...], "`norm` in weights.yaml, or `compute_unc_variations`"
    ] = ()

    always_fingerprinted = "luminosity cross_sections sign_only norm"
