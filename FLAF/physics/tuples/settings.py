"""The settings of a Producer and of the normalisation, as records that can be fingerprinted."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from FLAF.physics.tuples.lumi import LumiRanges


@dataclass(frozen=True)
class StitchBin:
    """A part of the generator phase space: `selection` is a cut on NanoAOD branches."""

    name: str
    selection: str


@dataclass(frozen=True)
class TupleSettings:
    """The settings of `produce`. `extend` uses only the fields down to `variations`."""

    # The Python file that holds the Producer, relative to the working folder.
    definition: Annotated[str, "`anaTupleDef`"]
    era: Annotated[str, "the era"]
    dataset: Annotated[str, "the dataset's name"]
    is_data: Annotated[bool, "whether the model counts the dataset as data"]
    # The dataset's own keys, such as `mass` in `events.dataset.mass`.
    metadata: Annotated[dict[str, Any], "the dataset's own keys in datasets.yaml"] = field(
        default_factory=dict
    )
    # Becomes `events.config`.
    config: dict[str, Any] = field(default_factory=dict)
    # False leaves out all shifts and weight variations.
    variations: Annotated[bool, "`compute_unc_variations`"] = True
    tree: Annotated[str, "`treeName`"] = "Events"
    # Where the sum of weights comes from. With None, an ambiguous file is an error.
    normalization: Annotated[str | None, "`normalization` in datasets.yaml"] = None
    # The certified sections; None stands for `lumiFile: none`. Simulation ignores it.
    golden: Annotated[LumiRanges | None, "`lumiFile` or its content"] = None
    # Whole branch names, such as Flag_goodVertices.
    met_flags: Annotated[tuple[str, ...], "`MET_flags`"] = ()
    sign_only: Annotated[bool, "`genWeight_sign_only`"] = False
    stitch_bins: Annotated[tuple[StitchBin, ...], "the bins of the stitching"] = ()
    max_events: Annotated[int | None, "--test"] = None
    # The one model of a signal scan whose events are the dataset.
    gen_model: Annotated[str | None, "`genModel` in datasets.yaml"] = None

    always_fingerprinted = (
        "metadata config variations tree normalization golden met_flags sign_only stitch_bins "
        "max_events"
    )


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
