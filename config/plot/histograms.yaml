m_mumu:
  x_bins: "40|110:150"
  x_rebin:
    SR_high_score: [ 110, 112, 114, 116, 118, 120, 122, 124, 126, 128, 130, 135, 140, 145, 150 ]
    CR: "10|110:150"
  x_title: $m_{\mu\mu}$ [GeV]
  divide_by_bin_width: true
  blind: { SR: [ 120, 130 ] }

pt_mumu:
  x_bins: [ 0, 10, 20, 30, 40, 50, 60, 80, 100, 120, 140, 160, 200, 240, 300, 400 ]
  x_title: $p_T^{\mu\mu}$ [GeV]
  divide_by_bin_width: true
  use_log_y: true

n_jets:
  x_bins: "5|-0.5:4.5"
  x_title: Number of jets
  use_log_y: true

bdt:
  x_bins: "20|0:1"
  x_title: Classifier score
