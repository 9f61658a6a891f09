"""What the inputs, the configuration and the coffea script agree on. Standard library only."""

from itertools import product

SOURCES = [f"Source{number}" for number in range(30)]
BTAG_SOURCES = ["hf", "lf", "hfstats1", "hfstats2", "lfstats1", "lfstats2", "cferr1", "cferr2"]
LEPTON_FACTORS = ["lepton_id", "lepton_iso", "lepton_trigger"]
PDF_MEMBERS = 84
TRIGGERS = ["HLT_IsoMu24", "HLT_Ele30_WPTight_Gsf", *(f"HLT_Path{n}" for n in range(38))]
EVENT_NUMBERS = [
    "PV_npvs",
    "Rho_fixedGridRhoFastjetAll",
    *(f"Extra_value{number}" for number in range(21)),
]

#: The share of the events that each process has. `Data` is data, and `Signal` the signal.
PROCESSES = {"TT": 0.4, **{f"Background{n}": 0.04 for n in range(13)}, "Signal": 0.04, "Data": 0.04}

_MOMENTA = ["jet1", "jet2", "jet3", "jet4", "bjet1", "bjet2", "top_had", "top_lep", "w_had", "lep"]
#: The bins of each variable.
VARIABLES = {
    **{f"{name}_pt": "30|0:600" for name in (*_MOMENTA, "ttbar", "w_lep")},
    **{f"{name}_eta": "30|-3:3" for name in _MOMENTA},
    **{f"{name}_mass": "30|0:600" for name in ("top_had", "top_lep", "w_had", "bb", "jets12")},
    **{f"jet{number}_btagDeepFlavB": "20|0:1" for number in (1, 2, 3, 4)},
    **dict.fromkeys(("ht", "st", "ttbar_mass"), "30|0:3000"),
    **dict.fromkeys(("met", "mt_w"), "30|0:300"),
    **dict.fromkeys(("min_dr_jj", "min_dr_lep_jet"), "20|0:4"),
    **dict.fromkeys(("njet", "nbjet"), "12|-0.5:11.5"),
}

_CHANNELS = {"mu": "lep_is_muon", "el": "!lep_is_muon"}
_JETS = {"4j": "njet == 4", "5j": "njet == 5", "6j": "njet >= 6"}
_TAGS = {"1b": "nbjet == 1", "2b": "nbjet >= 2"}
_REGIONS = {
    "all": "true",
    "peak": "abs(top_had_mass - 172.5) < 30",
    "side": "abs(top_had_mass - 172.5) >= 30",
    "hard": "ht > 500",
}
CATEGORIES = _CHANNELS | {
    "_".join(name for name, _ in parts): " && ".join(cut for _, cut in parts)
    for parts in product(*(cuts.items() for cuts in (_CHANNELS, _JETS, _TAGS, _REGIONS)))
}
