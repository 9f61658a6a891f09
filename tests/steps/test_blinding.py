"""Collects every number of data that a production shows, and tries to solve for the hidden ones."""

import json
from itertools import product
from math import inf

import numpy as np
import pytest
import uproot

import FLAF
from FLAF.physics.plots import stack
from FLAF.physics.plots.content import content_of
from tests.services.analyses import small_analysis
from tests.services.in_process import made_by
from tests.services.subtraction import coefficients

FILES = {
    "config/global.yaml": """
        anaTupleDef: tuple.py
        lumiFile: none
        luminosity: 10
        variables: [ m, score, n ]
        category_definition:
          all: "true"
          high: score > 0.5
          low: "!high"
          side: m < 120 || m >= 130
        custom_regions: { SR: met < 60, CR: "!SR" }
        plots: { formats: [ svg ] }
        statistics: { channels: { SR_high: m, SR_low: n, CR_all: n } }
    """,
    "config/plot/histograms.yaml": """
        m:
          x_bins: "6|110:140"
          x_rebin: { low: [ 115, 125, 135 ] }
          blind: { SR_high: [ 120, 130 ], SR_low: [ 120, 130 ] }
        score: { x_bins: "4|0:1", blind: { SR_high: [ 0.75, 1 ] } }
        n: { x_bins: "2|-0.5:1.5" }
    """,
    "config/phys_models.yaml": "M: { backgrounds: [B], signals: [S], data: [Data] }",
    "config/processes.yaml": json.dumps({p: {"datasets": [p]} for p in ("B", "S", "Data")}),
    "config/datasets.yaml": "".join(
        f"{name}: {{ crossSection: 9, files: [ in/{name}.root ] }}\n" for name in "BS"
    ),
    "config/A/datasets.yaml": "Data: { files: [ in/A_data.root ] }",
    "config/B/datasets.yaml": "Data: { files: [ in/B_data.root ] }",
    "tuple.py": """
        from FLAF import Producer
        producer = Producer()
        producer.keep("m", "score", "n", "met")
    """,
}
VALUES = {
    "m": [105, 112, 117, 122, 127, 132, 137, 145],
    "score": [0.1, 0.3, 0.6, 0.9],
    "n": [0, 1, 2],
    "met": [30, 90],
    "run": [7, 8],
}
#: Every kind of event, by column.
KINDS = dict(zip(VALUES, np.array(list(product(*VALUES.values()))).T, strict=True))
COUNTS = np.random.default_rng(1).integers(1, 6, len(KINDS["m"]))
WINDOW = (KINDS["m"] >= 120) & (KINDS["m"] < 130)
ERAS = {"A": KINDS["run"] == 7, "B": KINDS["run"] == 8, "A+B": KINDS["run"] > 0}
CUTS = {"all": True, "high": KINDS["score"] > 0.5, "low": KINDS["score"] <= 0.5, "side": ~WINDOW}
REGIONS = {"SR": KINDS["met"] < 60, "CR": KINDS["met"] >= 60}
CATEGORIES = {f"{r}_{c}": REGIONS[r] & CUTS[c] for r in REGIONS for c in CUTS}
SECRETS = {
    f"{name} in {era}": events & ERAS[era]
    for era in ERAS
    for name, events in {
        **{c: CATEGORIES[c] & WINDOW for c in ("SR_all", "SR_high", "SR_low")},
        "one bin": CATEGORIES["SR_high"] & (KINDS["m"] == 122),
        "the top score": CATEGORIES["SR_high"] & (KINDS["score"] > 0.75),
    }.items()
}


def events(era, run):
    columns = {name: np.repeat(one[ERAS[era]], COUNTS[ERAS[era]]) for name, one in KINDS.items()}
    size = len(columns["m"])
    return columns | {
        "run": np.full(size, run, np.uint32),
        "luminosityBlock": np.ones(size, np.uint32),
        "event": np.arange(size, dtype=np.uint64),
        "genWeight": np.ones(size),
    }


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    inputs = {"A_data": events("A", 7), "B_data": events("B", 8)}
    inputs |= {"B": events("A", 1), "S": events("B", 1)}
    return small_analysis(tmp_path_factory.mktemp("blinding"), FILES, inputs)


def bins(era, category, variable, edges, values):
    """Yields what each bin counts, with its value. The outer bins reach to infinity."""
    bounds = [-inf, *edges[1:-1], inf]
    for low, high, value in zip(bounds[:-1], bounds[1:], values, strict=True):
        inside = (KINDS[variable] >= low) & (KINDS[variable] < high)
        yield ERAS[era] & CATEGORIES[category] & inside, value


def from_plots(analysis, monkeypatch):
    """In place of each picture, writes the numbers that it would show."""

    def write(histograms, category, settings, targets):
        content = content_of(histograms, category, settings)
        numbers = [list(content.edges), list(content.data.value)]
        targets[0].write_text(json.dumps([category, histograms.variable, *numbers]))

    monkeypatch.setattr(stack, "draw_plot", write)
    made_by(analysis, "HistPlotTask", "A,B")
    files = list(analysis.root.glob("output/v1/Plots/*/*/[!.]*.svg"))
    assert len(files) == len(ERAS) * 3 * len(CATEGORIES)
    return [one for f in files for one in bins(f.parts[-3], *json.loads(f.read_text()))]


def from_results(analysis):
    results = FLAF.open_results("v1", analysis=analysis.root)
    for era, variable in product(ERAS, ("m", "score", "n")):
        for category, by_process in results.histograms(era, variable).items():
            data = by_process["Data"]
            edges = [-inf, *data.axes[0].edges, inf]
            yield from bins(era, category, variable, edges, data.values(flow=True))
            yield from bins(era, category, variable, edges, data.variances(flow=True))


def from_tables(analysis):
    for era, stem in product(ERAS, ("yields", "histogram_yields", "cutflow")):
        text = (analysis.root / f"output/v1/Yields/{era}/{stem}.json").read_text()
        for table in json.loads(text)["tables"]:
            rows = table["rows"]
            if stem == "cutflow":
                cells = [(True, row["Data"]) for row in rows.values()]
            else:
                cells = [(CATEGORIES[name], cell) for name, cell in rows["Data"].items()]
            for (cut, cell), key in product(cells, ("value", "events")):
                yield ERAS[era] & cut, np.nan if cell[key] is None else cell[key]


def shown_by(analysis, monkeypatch):
    plotted = from_plots(analysis, monkeypatch)
    made_by(analysis, "YieldTableTask", "A,B")
    numbers = [*plotted, *from_tables(analysis), *from_results(analysis)]
    masks, values = zip(*(one for one in numbers if not np.isnan(one[1])), strict=True)
    assert np.array(masks) @ COUNTS == pytest.approx(values)
    return masks, np.array(values)


def test_no_hidden_count_follows_from_plots_tables_and_open_results(analysis, monkeypatch):
    masks, _ = shown_by(analysis, monkeypatch)
    _, exact = coefficients(masks, list(SECRETS.values()))
    assert [name for name, found in zip(SECRETS, exact, strict=True) if found] == []
    # The control region and the low side of the sideband are still compared with simulation.
    public = [CATEGORIES["CR_all"] & WINDOW, CATEGORIES["SR_low"] & (KINDS["m"] < 120)]
    assert coefficients(masks, public)[1].all()


def test_a_blinded_range_without_events_does_not_let_its_variable_show_the_total(analysis):
    empty = '1.5", blind: [ -5, -1 ] }'
    analysis.edit("config/plot/histograms.yaml", '1.5" }', empty)
    try:
        made_by(analysis, "HistMergerTask", "A")
        results = FLAF.open_results("v1", analysis=analysis.root)
        alone = {v: results.histograms("A", v, processes="Data")["SR_high"] for v in ("score", "n")}
    finally:
        analysis.edit("config/plot/histograms.yaml", empty, '1.5" }')
    assert list(alone["score"]) == ["Data"]
    assert np.isnan(alone["score"]["Data"].values()).tolist() == [0, 0, 0, 1]
    assert np.isnan(alone["n"]["Data"].values(flow=True)).all()


def test_a_blind_card_observes_the_backgrounds(analysis):
    made_by(analysis, "DatacardTask", "A")
    with uproot.open(analysis.root / "output/v1/Datacards/A/S/shapes.root") as file:
        for channel in ("SR_high_A", "SR_low_A", "CR_all_A"):
            assert file[channel]["data_obs"].values() == pytest.approx(file[channel]["B"].values())


def test_one_variable_with_blind_false_gives_the_hidden_count_away(analysis, monkeypatch):
    analysis.edit("config/plot/histograms.yaml", '1.5" }', '1.5", blind: false }')
    try:
        masks, values = shown_by(analysis, monkeypatch)
    finally:
        analysis.edit("config/plot/histograms.yaml", ", blind: false", "")
    secret = SECRETS["SR_low in A"]
    (factors,), (exact,) = coefficients(masks, [secret])
    assert exact
    assert factors @ values == pytest.approx(COUNTS[secret].sum())
