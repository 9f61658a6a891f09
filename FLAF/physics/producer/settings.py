"""What decides the result of running a Producer, as a record that the driver can fingerprint."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from FLAF.physics.tuples.lumi import LumiRanges
from FLAF.physics.tuples.settings import GeneratorSettings, StitchBin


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
    # --test N
    max_events: Annotated[int | None, "--test"] = None
    # The one model of a signal scan whose events are the dataset.
    gen_model: Annotated[str | None, "`genModel` in datasets.yaml"] = None

    always_fingerprinted = (
        "metadata config variations tree normalization golden met_flags sign_only stitch_bins "
        "max_events"
    )

    @property
    def generator(self) -> GeneratorSettings:
        """The settings that decide how events are counted before any cut."""
        return GeneratorSettings(
            dataset=self.dataset,
            is_data=self.is_data,
            normalization=self.normalization,
            sign_only=self.sign_only,
            stitch_bins=self.stitch_bins,
            golden=self.golden,
            max_events=self.max_events,
            gen_model=self.gen_model,
        )
