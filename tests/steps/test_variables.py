"""What a variable's entry can ask for, from filling to tables, cards, plots and notebooks."""

import json
import shutil

import numpy as np
import pytest
import uproot

import FLAF
from FLAF.errors import ConfigError, RunStopped, UsageError
from FLAF.registry.options import Choices
from FLAF.results import NotCurrent
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import Analysis, small_analysis
from tests.services.in_process import made_by, units_of

FILL, MERGE, PLOT = "HistFromNtupleProducerTask", "HistMergerTask", "HistPlotTask"
TABLES, CARD = "YieldTableTask", "DatacardTask"
ROWS = 400
PRODUCER = """
from FLAF import Producer, Varied

producer = Producer()
producer.keep("x", "y", "hlt")


@producer.shift("x")
def scale(events, sign):
    return events.x + 0.5 * sign


@producer.weight
def pileup(events):
    return Varied(1 + 0 * events.y, up=1 + events.y / 8, down=1 - events.y / 8)
"""
CUTS = {"all": "true", "low": "y < 2", "high": "y >= 2", "fired": "hlt"}
ENTRIES = {
    "x": {"x_bins": "5|0:10"},
    "y": {"x_bins": "4|0:4"},
    "z": {"x_bins": "2|0:20", "expression": "x + y"},
}


def events(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 11, ROWS)
    return {
        "run": np.ones(ROWS, np.uint32),
        "luminosityBlock": np.ones(ROWS, np.uint32),
        "event": np.arange(ROWS, dtype=np.uint64) + seed * ROWS,
        "genWeight": np.ones(ROWS),
        "x": x,
        "y": random.uniform(0, 4, ROWS),
        "hlt": random.uniform(0, 8, ROWS) < x,
    }


EVENTS = {"B": events(1), "S": events(2), "Data": events(3)}


def configure(analysis, variables, entries=(), **settings):
    """Every simulated event has the weight 1."""
    fixed = {"anaTupleDef": "producer.py", "lumiFile": "none", "luminosity": ROWS}
    chosen = {"variables": variables, "category_definition": CUTS, "plots": {"formats": ["png"]}}
    analysis.write("config/global.yaml", json.dumps(fixed | chosen | settings))
    analysis.write("config/plot/histograms.yaml", json.dumps(ENTRIES | dict(entries)))


def run(analysis, step, **options):
    """Returns the keys of the units that were made, by step."""
    made = {}
    for name in made_by(analysis, step, "Era", **options):
        made.setdefault(name.step, set()).add(name.key)
    return made


def table(analysis, stem):
    return json.loads((analysis.root / f"output/v1/Yields/Era/{stem}.json").read_text())["tables"]


def results(analysis):
    return FLAF.open_results("v1", analysis=analysis.root, eras="Era")


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    datasets = {name: {"files": [f"in/{name}.root"], "crossSection": 1} for name in EVENTS}
    del datasets["Data"]["crossSection"]
    model = {"backgrounds": ["B"], "signals": ["S"], "data": ["Data"]}
    files = {
        "producer.py": PRODUCER,
        "config/Era/datasets.yaml": json.dumps(datasets),
        "config/processes.yaml": json.dumps({name: {"datasets": [name]} for name in EVENTS}),
        "config/phys_models.yaml": json.dumps({"Model": model}),
    }
    analysis = small_analysis(tmp_path_factory.mktemp("variables"), files, EVENTS)
    configure(analysis, ["x", "y"])
    run(analysis, MERGE)
    return analysis


@pytest.fixture
def analysis(merged, tmp_path):
    return Analysis(shutil.copytree(merged.root, tmp_path / "analysis"))


def test_adding_rebinning_or_removing_a_variable_leaves_the_others_alone(analysis):
    configure(analysis, ["x", "z", "y"])
    assert run(analysis, MERGE) == {FILL: {"only_z_0"}, MERGE: {"z"}}

    changed = {"y": {"x_bins": "2|0:4"}, "w": {"x_bins": "1|0:9", "expression": "2 * y"}}
    configure(analysis, ["x", "z", "y", "w"], changed)
    with pytest.raises(NotCurrent, match=r"changed in plot/histograms\.yaml or `variables`: w, y"):
        results(analysis).histograms("Era", "y")
    made = run(analysis, MERGE)
    assert (len(made[FILL]), made[MERGE]) == (1, {"y", "w"})

    configure(analysis, ["z", "y"], changed)
    shutil.rmtree(analysis.root / "data/v1" / FILL)
    assert run(analysis, MERGE) == {}
    shutil.rmtree(analysis.root / "output/v1/Hists_split")
    assert run(analysis, MERGE) == {}
    found = results(analysis).histograms("Era", "y")["all"]["B"].values()
    assert found.tolist() == np.histogram(EVENTS["B"]["y"], [0, 2, 4])[0].tolist()


def test_the_variables_are_filled_in_one_pass_again_once_all_are_stale(analysis):
    configure(analysis, ["x", "y", "z"])
    run(analysis, MERGE)
    configure(analysis, ["x", "y", "z"], category_definition=CUTS | {"fired": "!hlt"})
    assert run(analysis, MERGE) == {FILL: {"hists_0"}, MERGE: {"x", "y", "z"}}


def test_accepting_stale_histograms_never_brings_back_an_old_expression(analysis):
    doubled = {"y": {"x_bins": "4|0:4", "expression": "2 * y"}}
    configure(analysis, ["x", "y"], doubled)
    run(analysis, MERGE)
    cuts, driver = CUTS | {"fired": "hlt && true"}, {"stale_limit_hours": 0}
    configure(analysis, ["x", "y"], doubled, category_definition=cuts, driver=driver)
    run(analysis, FILL, choices=Choices(accept_stale=True))
    configure(analysis, ["x", "y"], doubled, category_definition=cuts)
    with pytest.raises(RunStopped, match="other bins or another expression"):
        run(analysis, MERGE, variables=("y",))


def test_variables_can_leave_out_categories_and_systematics_and_the_yields_stay_whole(analysis):
    entries = {
        "x": ENTRIES["x"] | {"categories": ["high", "low"], "plot_categories": ["low"]},
        "y": ENTRIES["y"] | {"systematics": False},
    }
    configure(analysis, ["x", "y"], entries)
    run(analysis, TABLES)

    def names(variable):
        path = analysis.root / f"output/v1/Hists_merged/Era/{variable}/{variable}.root"
        return uproot.open(path).keys(filter_name="*/B*", cycle=False)

    ways = ["", "_scaleUp", "_scaleDown", "_pileupUp", "_pileupDown"]
    assert set(names("x")) == {f"{category}/B{way}" for category in ("low", "high") for way in ways}
    assert set(names("y")) == {f"{category}/B" for category in CUTS}
    fired = EVENTS["B"]["hlt"]
    cell = table(analysis, "yields")[0]["rows"]["B"]["fired"]
    assert cell["value"] == fired.sum()
    assert cell["syst_up"] == pytest.approx(EVENTS["B"]["y"][fired].sum() / 8)
    assert [one["columns"] for one in table(analysis, "histogram_yields")] == [
        ["low", "high"],
        [*CUTS],
    ]
    plots = units_of(Plan(analysis.root, Request(("Era",), "v1")), PLOT)
    assert [place.name for place in plots[0].outputs] == ["x_low.png"]


def test_fitted_categories_that_share_events_are_refused_although_no_variable_has_both(analysis):
    entries = {
        "x": ENTRIES["x"] | {"categories": ["low"]},
        "y": ENTRIES["y"] | {"categories": ["fired", "high"]},
    }
    configure(analysis, ["x", "y"], entries, statistics={"channels": {"low": "x", "high": "y"}})
    assert run(analysis, CARD)[CARD] == {"S"}
    configure(analysis, ["x", "y"], entries, statistics={"channels": {"low": "x", "fired": "y"}})
    with pytest.raises(RunStopped, match="share events"):
        run(analysis, CARD)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"systematics": False}, "would lack its shape uncertainties"),
        ({"categories": ["high"]}, "x is needed in the category low"),
        ({"categories": ["lwo"]}, "no category or region is named 'lwo'"),
    ],
)
def test_a_fit_of_a_variable_that_lacks_something_is_refused_at_once(analysis, entry, message):
    configure(analysis, ["x"], {"x": ENTRIES["x"] | entry}, statistics={"channels": {"low": "x"}})
    with pytest.raises(ConfigError, match=message):
        units_of(Plan(analysis.root, Request(("Era",), "v1")), CARD)


def test_large_tables_are_made_by_variable_and_hold_the_same_numbers(analysis, monkeypatch):
    assert run(analysis, TABLES) == {TABLES: {""}}
    whole = [table(analysis, stem) for stem in ("yields", "histogram_yields")]
    monkeypatch.setattr("FLAF.steps.yields._SECONDS_FOR_ONE_UNIT", 0)
    assert run(analysis, TABLES) == {TABLES: {"", "x", "y"}}
    assert [table(analysis, stem) for stem in ("yields", "histogram_yields")] == whole


def test_two_dimensions_reach_the_file_the_notebook_the_plots_and_the_card(analysis):
    entry = {
        "var_list": ["x", "y"],
        "y_bins": [0, 1, 3],
        "x_rebin": [0, 4, 10],
        "categories": ["all"],
    }
    fit = {"channels": {"all": "map"}, "blind": False}
    configure(analysis, ["x", "y", "map"], {"map": entry}, statistics=fit)
    run(analysis, CARD)
    run(analysis, PLOT, variables=("map",))

    def counts(process, x_edges, y_edges, shift=0):
        x, y = EVENTS[process]["x"] + shift, EVENTS[process]["y"]
        return np.histogram2d(x, y, [x_edges, y_edges])[0].tolist()

    with_flow = [-99, 0, 2, 4, 6, 8, 10, 99], [-99, 0, 1, 3, 99]
    with uproot.open(analysis.root / "output/v1/Hists_merged/Era/map/map.root") as file:
        assert file["all/B_scaleUp"].classname == "TH2D"
        assert file["all/B_scaleUp"].values(flow=True).tolist() == counts("B", *with_flow, 0.5)
    found = results(analysis).histograms("Era", "map", shift="scaleDown")["all"]["S"]
    assert [axis.label for axis in found.axes] == ["x", "y"]
    assert found.variances(flow=True).tolist() == counts("S", *with_flow, -0.5)
    with uproot.open(analysis.root / "output/v1/Datacards/Era/S/shapes.root") as file:
        folded = np.array(counts("Data", [-99, 4, 99], [-99, 1, 99]))
        assert file["all_Era/data_obs"].values().tolist() == folded.T.ravel().tolist()
    assert (analysis.root / "output/v1/Plots/Era/map/map_all.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("blinded", "hidden"),
    [
        ({"x": [4, 6]}, np.s_[2, :]),
        ({"y": [3, 4]}, np.s_[:, 3]),
        # The plot of y less the visible part of the map would count events in the range of x.
        ({"x": [4, 6], "y": [3, 4]}, np.s_[:, :]),
        ({"z": [0, 10]}, np.s_[:, :]),
    ],
)
def test_a_map_shows_data_only_beside_the_blinded_range_of_one_of_its_axes(
    analysis, blinded, hidden
):
    entries = {name: ENTRIES[name] | {"blind": span} for name, span in blinded.items()}
    fit = {"channels": {"all": "map"}, "blind": False}
    configure(analysis, ["map"], entries | {"map": {"var_list": ["x", "y"]}}, statistics=fit)
    run(analysis, MERGE)

    expected = np.zeros((5, 4), bool)
    expected[hidden] = True
    data = results(analysis).histograms("Era", "map")["all"]["Data"]
    assert np.isnan(data.values()).tolist() == expected.tolist()
    unblinded = results(analysis).histograms("Era", "map", unblind=True)["all"]["Data"]
    assert unblinded.values(flow=True).sum() == ROWS
    with pytest.raises(ConfigError, match="blind is false"):
        run(analysis, CARD)


def test_an_efficiency_is_drawn_and_read_and_needs_its_numerator_within_its_denominator(analysis):
    trigger = {"trigger": {"numerator": "fired", "denominator": "all"}}
    entry = ENTRIES["x"] | {"efficiencies": trigger, "plot_categories": [], "blind": [4, 6]}
    configure(analysis, ["x", "y"], {"x": entry})
    assert run(analysis, PLOT, variables=("x",)) == {PLOT: {"x.efficiency.trigger"}}
    assert (analysis.root / "output/v1/Plots/Era/x/x.efficiency.trigger.png").stat().st_size

    x, fired, edges = EVENTS["Data"]["x"], EVENTS["Data"]["hlt"], [-9, 2, 4, 6, 8, 99]
    expected = np.histogram(x[fired], edges)[0] / np.histogram(x, edges)[0]
    expected[2] = np.nan
    found = results(analysis).efficiency("Era", "x", "fired", "all", "Data")
    np.testing.assert_allclose(found.value, expected)
    assert np.isnan([found.low[2], found.high[2]]).all()
    with pytest.raises(ConfigError, match="numerator fired are not in the denominator low"):
        results(analysis).efficiency("Era", "x", "fired", "low", ["B", "S"])
    with pytest.raises(UsageError, match="no process 'Dta'"):
        results(analysis).efficiency("Era", "x", "fired", "all", "Dta")


def test_a_notebook_can_load_some_processes_and_categories(analysis):
    found = results(analysis).histograms("Era", "x", categories="low", processes=["S"])
    assert {category: list(own) for category, own in found.items()} == {"low": ["S"]}
    with pytest.raises(UsageError, match=r"no category 'lo'\. Did you mean 'low'"):
        results(analysis).histograms("Era", "x", categories="lo")
