site_name: FLAF
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            merge_init_into_class: true
            members_order: source
            filters: [ "!^_" ]
            docstring_section_style: list
            # A docstring may describe several arguments in one entry.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Getting started:
      - installation.md
      - first-analysis.md
      - glossary.md
      - from-cms-flaf.md
      - from-coffea.md
  - Samples and settings:
      - configuration.md
      - datasets.md
      - bookkeeping.md
      - processes.md
      - data-driven.md
  - Selection and corrections:
      - producer.md
      - objects.md
      - systematics.md
      - corrections.md
      - jets.md
      - b-tagging.md
      - theory-uncertainties.md
      - payload-producers.md
      - classifiers.md
  - Histograms and results:
      - histograms.md
      - plots.md
      - tables.md
      - combining-eras.md
      - blinding.md
      - report.md
      - results.md
  - Statistics:
      - statistics.md
      - fits.md
      - datacards.md
  - Running:
      - tasks.md
      - commands.md
      - resuming.md
      - reads.md
      - troubleshooting.md
  - Batch systems and the grid:
      - batch.md
      - htcondor.md
      - cern.md
      - crab.md
      - slurm.md
      - dask.md
      - bundles.md
      - storage.md
  - Your own steps:
      - steps.md
      - workflows.md
      - task-graphs.md
  - Reference:
      - api.md
      - expressions.md
      - tuple-format.md
  - The project:
      - performance.md
      - architecture.md
      - contributing.md
