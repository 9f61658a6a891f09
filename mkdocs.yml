site_name: FLAF
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - first-analysis.md
  - Writing an analysis:
      - configuration.md
      - processes.md
      - data-driven.md
      - producer.md
      - corrections.md
      - jets.md
      - b-tagging.md
      - theory-uncertainties.md
      - bookkeeping.md
      - histograms.md
      - plots.md
      - blinding.md
      - classifiers.md
      - statistics.md
      - fits.md
      - datacards.md
      - results.md
  - Running:
      - tasks.md
      - commands.md
      - htcondor.md
      - sites.md
      - resuming.md
      - reads.md
      - bundles.md
      - storage.md
      - dask-slurm.md
  - Your own steps:
      - steps.md
      - workflows.md
      - task-graphs.md
  - About:
      - from-cms-flaf.md
      - from-coffea.md
      - performance.md
      - architecture.md
      - contributing.md
