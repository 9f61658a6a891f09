"""The toy eras and datasets, which the example's configuration describes too."""

from dataclasses import dataclass

FOLDER = "toys"
SEED = 1
LABEL = "Simulated toys made by FLAF. Not CMS data, and not CMS simulation."

#: In pb, with the decay to two muons. The pseudo-data holds each process at this rate.
CROSS_SECTIONS = {"DY": 50.0, "TT": 10.9, "ggH": 0.01136, "VBF": 0.000887}


@dataclass(frozen=True)
class Era:
    name: str
    #: The integrated luminosity of the certified luminosity sections, in 1/pb.
    luminosity: float
    runs: tuple[int, ...]
    #: The mean number of interactions per crossing, in the pseudo-data.
    pileup: float
    #: The efficiency of the muon identification in the pseudo-data, over that in the simulation.
    muon_efficiency: float
    #: An era without samples of its own reuses those of another.
    has_simulation: bool = True


ERAS = (
    Era("Run3_2022", 400.0, runs=(1001,), pileup=34.0, muon_efficiency=0.975, has_simulation=False),
    Era("Run3_2022EE", 1330.0, runs=(2001, 2002), pileup=43.0, muon_efficiency=0.96),
)


@dataclass(frozen=True)
class ToySample:
    """A simulated dataset."""

    name: str
    process: str
    #: The number of events to generate, per 1/pb of the era's luminosity.
    events_per_inverse_pb: float
    files: int = 1
    min_partons: int = 0
    #: The share of events with a negative weight.
    negative: float = 0.0


SAMPLES = (
    ToySample("DYto2Mu", "DY", 130, files=2, negative=0.08),
    ToySample("DYto2Mu_2J", "DY", 35, min_partons=2, negative=0.08),
    ToySample("TTto2Mu2Nu", "TT", 18),
    ToySample("TTto2Mu2Nu_ext1", "TT", 12),
    ToySample("GluGluHto2Mu", "ggH", 12),
    ToySample("VBFHto2Mu", "VBF", 5),
)

#: The primary datasets and their triggers. Most events fire both, and are in both.
TRIGGERS = {
    "SingleMuon": "HLT_IsoMu24",
    "DoubleMuon": "HLT_Mu17_TrkIsoVVL_Mu8_TrkIsoVVL_DZ_Mass3p8",
}

#: Each run has the luminosity sections 1 to SECTIONS, of which these ranges are certified.
SECTIONS = 100
CERTIFIED = ((1, 40), (51, 100))
