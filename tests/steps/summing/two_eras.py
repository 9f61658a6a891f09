"""An analysis whose era B reuses the simulation of A, and its yields from an event loop."""

import json
from collections import Counter

import numpy as np

LUMINOSITY = {"A": 10.0, "B": 30.0}
CROSS_SECTIONS = {"DY": 50, "TT": 20, "TW": 15, "S": 1}
#: By era and dataset, the files that it reads under `reuse_mc_from_era`.
REUSED = {era: {name: [name] for name in CROSS_SECTIONS} for era in LUMINOSITY}
PROCESSES = {"DY": ["DY"], "Top": ["TT", "TW"], "S": ["S"], "Total background": ["DY", "TT", "TW"]}
DATASETS = {"DY": ["DY"], "Top": ["TT", "TW"], "S": ["S"], "Data": ["Mu"]}
SIMULATION = "".join(
    f"{name}: {{ crossSection: {value}, files: [ in/{name}.root ] }}\n"
    for name, value in CROSS_SECTIONS.items()
)
FILES = {
    "config/global.yaml": """
        anaTupleDef: tuple.py
        lumiFile: none
        slope: 0
        variables: [ x ]
        plots: { formats: [ png ] }
        statistics: { channels: { inclusive: x } }
    """,
    "config/plot/histograms.yaml": "x: { x_bins: [0, 1] }",
    "config/phys_models.yaml": "M: { backgrounds: [DY, Top], signals: [S], data: [Data] }",
    "config/processes.yaml": json.dumps({p: {"datasets": d} for p, d in DATASETS.items()}),
    "config/A/global.yaml": "luminosity: 10",
    "config/A/datasets.yaml": SIMULATION + "Mu: { files: [ in/early.root ] }",
    "config/B/global.yaml": "luminosity: 30\nreuse_mc_from_era: A",
    "config/B/datasets.yaml": "Mu: { files: [ in/late.root ] }",
    "tuple.py": """
        from FLAF import Producer
        producer = Producer()
        producer.cut(lambda e: e.x > 0.2, name="hard")
        producer.keep("x")
        producer.weight(lambda e: 1 + e.config["slope"] * e.x, name="efficiency")
    """,
}
#: By file: its run, and its first and last section.
RECORDED = {"early": (7, 1, 10), "late": (7, 11, 20), "middle": (7, 9, 12), "fake": (1, 1, 1)}


def truth(events, datasets, files=REUSED, slope=0.0):
    """The yield and its error, from each event's total weight in both eras. `slope` is B's."""
    weights = Counter()
    for era, luminosity in LUMINOSITY.items():
        for dataset in datasets:
            generated = sum(events[file]["genWeight"].sum() for file in files[era][dataset])
            for file in files[era][dataset]:
                for at, x in enumerate(events[file]["x"]):
                    share = events[file]["genWeight"][at] / generated * (x > 0.2)
                    efficiency = 1 + slope * x * (era == "B")
                    weights[file, at] += luminosity * CROSS_SECTIONS[dataset] * share * efficiency
    return sum(weights.values()), np.linalg.norm(list(weights.values()))


def reading(**changes):
    return REUSED | {"B": REUSED["B"] | changes}


def table(analysis, stem, era="A+B"):
    text = (analysis.root / f"output/v1/Yields/{era}/{stem}.json").read_text()
    return json.loads(text)["tables"][0]


def assert_tables(analysis, expected, rel=1e-9):
    for process, datasets in PROCESSES.items():
        cells = [
            table(analysis, "yields")["rows"][process]["inclusive"],
            table(analysis, "histogram_yields")["rows"][process]["inclusive"],
            table(analysis, "cutflow")["rows"]["all weights"][process],
        ]
        found = [(cell["value"], cell["stat"]) for cell in cells]
        np.testing.assert_allclose(found, [expected(datasets)] * 3, rtol=rel, err_msg=process)
