"""The tuple and histogram workloads, as every peer's script reads them. Standard library only.

Tuples: a dimuon and jet selection with four shifts, from 28 of 1,500 branches to 89 columns.
Histograms: 20 variables x 6 categories x 25 variations.
"""

FLAGS = [
    "HLT_IsoMu24",
    "Flag_goodVertices",
    "Flag_globalSuperTightHalo2016Filter",
    "Flag_BadPFMuonFilter",
    "Flag_eeBadScFilter",
]
KEPT = ["run", "luminosityBlock", "event", "genWeight", "Pileup_nTrueInt", "PV_npvs"]
MUON_BRANCHES = [
    f"Muon_{field}"
    for field in ("pt", "eta", "phi", "mass", "charge", "mediumId", "pfRelIso04_all")
]
JET_BRANCHES = [f"Jet_{field}" for field in ("pt", "eta", "phi", "mass", "jetId", "btagDeepFlavB")]
BRANCHES = [*FLAGS, *KEPT, "MET_pt", "MET_phi", "nMuon", "nJet", *MUON_BRANCHES, *JET_BRANCHES]

BINS = 50
MUON_VARIABLES = {
    "mu1_pt": (0, 200),
    "mu1_eta": (-2.5, 2.5),
    "mu1_phi": (-3.2, 3.2),
    "mu2_pt": (0, 200),
    "mu2_eta": (-2.5, 2.5),
    "mu2_phi": (-3.2, 3.2),
    "m_ll": (50, 150),
    "pt_ll": (0, 200),
    "y_ll": (-2.5, 2.5),
    "dphi_ll": (0, 3.2),
}
JET_VARIABLES = {
    "njet": (0, 50),
    "nbjet": (0, 50),
    "ht": (0, 800),
    "j1_pt": (0, 400),
    "j1_eta": (-5, 5),
    "j2_pt": (0, 400),
    "j2_eta": (-5, 5),
    "m_jj": (0, 1600),
    "deta_jj": (0, 10),
    "met": (0, 200),
}
VARIABLES = MUON_VARIABLES | JET_VARIABLES

#: By the suffix of their columns: the signs of the muon scale and of the jet energy scale.
SHIFTS = {
    "": (0, 0),
    "__muUp": (1, 0),
    "__muDown": (-1, 0),
    "__jesUp": (0, 1),
    "__jesDown": (0, -1),
}
CATEGORIES = {
    "incl": "{selected}",
    "j0": "{selected} & ({njet} == 0)",
    "j1": "{selected} & ({njet} == 1)",
    "j2": "{selected} & ({njet} >= 2)",
    "btag": "{selected} & ({nbjet} >= 1)",
    "onZ": "{selected} & ({m_ll} > 76) & ({m_ll} < 106)",
}
_WEIGHT_COLUMNS = ["mu1_eta", "mu2_pt", "njet", "Pileup_nTrueInt"]
#: A suffix, a column and a slope: the weight is genWeight * (1 + slope * column).
WEIGHTS = [
    (f"__w{k // 2}{'Down' if k % 2 else 'Up'}", _WEIGHT_COLUMNS[k % 4], 1e-4 * (k + 1))
    for k in range(20)
]
VARIATIONS = ["", *(suffix for suffix, _, _ in WEIGHTS), *list(SHIFTS)[1:]]


def column(name, shift):
    """The stored column under a shift. The jet energy scale leaves the muons' columns alone."""
    return name if shift.startswith("__jes") and name not in JET_VARIABLES else name + shift


def cut(category, shift):
    names = ("selected", "njet", "nbjet", "m_ll")
    return CATEGORIES[category].format(**{name: column(name, shift) for name in names})


_COMPUTED = list(
    dict.fromkeys(column(name, shift) for shift in SHIFTS for name in ("selected", *VARIABLES))
)
TUPLE_COLUMNS = [*KEPT, *_COMPUTED]
HISTOGRAM_COLUMNS = ["genWeight", "Pileup_nTrueInt", *_COMPUTED]

#: The histograms of the ADL queries, which `queries.py` defines.
ADL_BINS = 128
ADL_RANGES = dict.fromkeys(("met", "jet_pt", "top_pt", "ht", "mt"), (0, 512)) | {"top_btag": (0, 1)}
