# The variables and categories come from workload.py, in config/Toy/global.yaml.
anaTupleDef: AnaProd/anaTupleDef.py
phys_model: Model
luminosity: 1000
lumiFile: none
MET_flags: [ Flag_goodVertices ]

statistics:
  channels:
    mu_4j_1b_all: top_had_mass
    mu_4j_2b_all: top_had_mass
    mu_5j_1b_all: ht
    mu_5j_2b_all: ht
    mu_6j_1b_all: ttbar_mass
    mu_6j_2b_all: ttbar_mass
    el_4j_1b_all: top_had_mass
    el_4j_2b_all: top_had_mass
    el_5j_1b_all: ht
    el_5j_2b_all: ht
    el_6j_1b_all: ttbar_mass
    el_6j_2b_all: ttbar_mass
  lnN:
    lumi: { value: 1.014 }
