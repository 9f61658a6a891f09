# A search for H -> mu mu. Its inputs are simulated toys, which `flaf demo` writes to toys/.
# What depends on the era is in config/<era>/global.yaml.

anaTupleDef: AnaProd/anaTupleDef.py
phys_model: HiggsToMuons
crossSectionsFile: config/crossSections.yaml
fs_default: output
MET_flags: [ Flag_goodVertices, Flag_globalSuperTightHalo2016Filter ]

# A key of your own. The producer reads it as events.config["muon_min_pt"].
muon_min_pt: 20

payload_producers:
  angles: { definition: Analysis/angles.py }

# Each event is scored by the one of three models that was not trained on it.
classifiers:
  bdt:
    features: [ pt_mumu, "abs(y_mumu)", angles_cos_theta, n_jets, m_jj ]
    parameters: { max_depth: 3, max_iter: 40, learning_rate: 0.2, min_samples_leaf: 200 }
    folds: 3
    eras: [ Run3_2022EE ]   # trained there, whichever eras are run

variables: [ m_mumu, pt_mumu, n_jets, bdt ]
categories: [ inclusive, low_score, high_score, sideband ]
category_definition:
  inclusive: "true"
  high_score: bdt > 0.65
  low_score: "!high_score"
  # Outside the blinded range of the mass, so every variable shows data here.
  sideband: m_mumu < 120 || m_mumu >= 130

# Each category is filled in each region, as SR_inclusive and so on. CR is rich in top quark pairs.
custom_regions:
  SR: PuppiMET_pt < 60
  CR: "!SR"

signal_plot_scale: 200
plots:
  formats: [ png ]
  category_titles:
    SR: Signal region
    CR: Control region
    inclusive: ""
    low_score: Low score
    high_score: High score
    sideband: Mass sidebands

statistics:
  channels: { SR_low_score: m_mumu, SR_high_score: m_mumu, CR_inclusive: n_jets }
  lnN:
    lumi: { value: 1.014 }
    cross_section_DY: { value: 1.03, processes: [ DY ] }
    cross_section_Higgs: { value: [ 0.93, 1.05 ], processes: [ Higgs ] }
  shapes:
    CMS_res_j: { correlate_eras: false }
    CMS_scale_m: { smooth: true }   # the card notes which variations are mostly noise
    CMS_pileup: { smooth: true }
  # The control region measures how many top quark pairs there are.
  free_normalisations:
    norm_TT: { processes: [ TT ] }
  fit: { toys: 0 }   # toys give the goodness of fit its p-value, which says nothing while blind
