"""Corrections and their uncertainties, as short calls from a Producer."""

from FLAF.physics.corrections.btag import btag_shape, btag_working_point
from FLAF.physics.corrections.calibration import JetTags
from FLAF.physics.corrections.jet_quality import in_veto_map, jet_id, passes_jet_veto
from FLAF.physics.corrections.jets import calibrate_jets, shift_unclustered
from FLAF.physics.corrections.lhe import lhe_pdf, lhe_scale, parton_shower
from FLAF.physics.corrections.lookups import lookup
from FLAF.physics.corrections.weights import pileup, scale_factor

__all__ = [
    "JetTags",
    "btag_shape",
    "btag_working_point",
    "calibrate_jets",
    "in_veto_map",
    "jet_id",
    "lhe_pdf",
    "lhe_scale",
    "lookup",
    "parton_shower",
    "passes_jet_veto",
    "pileup",
    "scale_factor",
    "shift_unclustered",
]
