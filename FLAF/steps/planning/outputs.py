"""Where the built-in steps write, below `<fs>/<version>` of whichever `fs_*` holds them."""

#: {era} is the era that a step is planned for, single or combined.
OUTPUTS = {
    "AnaTupleFileTask": ("AnaTuples_split/{era}/{dataset}/*.root",),
    "AnaTupleMergeTask": ("AnaTuples/{era}/{dataset}/*.root",),
    "ClassifierTrainTask": ("Classifiers/*/*/fold*/*",),
    "AnalysisCacheTask": ("AnalysisCache/{era}/{dataset}/*/*",),
    "HistTupleProducerTask": ("HistTuples/{era}/{dataset}/*.root",),
    "HistFromNtupleProducerTask": (
        "Hists_split/{era}/{dataset}/hists_*.npz",
        "Hists_split/{era}/{dataset}/only_{variable}_*.npz",
    ),
    "HistMergerTask": ("Hists_merged/{era}/{variable}/{variable}.root",),
    "HistPlotTask": ("Plots/{era}/{variable}/{variable}_*",),
    "YieldTableTask": ("Yields/{era}/*",),
    "DatacardTask": ("Datacards/{era}/*/*",),
    "LimitTask": ("Limits/{era}/*", "Limits/{era}/*/limit.json"),
}

#: What else FLAF keeps there.
RESERVED = {
    "partial/**": "the results of selections",
    "test_[0-9]*/**": "test runs",
    "bundles/**": "bundles",
    "logs/**": "the logs of jobs",
    "worker_files/**": "the files of jobs",
}
