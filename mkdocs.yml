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
  - installation.md
  - first-analysis.md
  - Writing an analysis:
      - configuration.md
      - datasets.md
      - expressions.md
      - processes.md
      - data-driven.md
      - producer.md
      - corrections.md
      - jets.md
      - b-tagging.md
      - theory-uncertainties.md
      - bookkeeping.md
      - tuple-format.md
      - histograms.md
      - tables.md
      - combining-eras.md
      - plots.md
      - blinding.md
      - classifiers.md
      - payload-producers.md
      - statistics.md
      - fits.md
      - datacards.md
      - results.md
      - report.md
  - Running:
      - tasks.md
      - commands.md
      - htcondor.md
      - sites.md
      - cern.md
      - resuming.md
      - troubleshooting.md
      - reads.md
      - bundles.md
      - storage.md
      - slurm.md
      - dask.md
  - Your own steps:
      - steps.md
      - workflows.md
      - task-graphs.md
  - Reference:
      - api.md
      - glossary.md
  - About:
      - from-cms-flaf.md
      - from-coffea.md
      - performance.md
      - architecture.md
      - contributing.md
