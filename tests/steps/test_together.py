"""An analysis that uses the sample and systematics features all at once, against an event loop."""

import json
from collections import defaultdict
from itertools import product
from textwrap import dedent

import numpy as np
import pytest
import uproot

from FLAF.errors import RunStopped, UsageError
from FLAF.physics.histograms.merged_file import read_merged
from FLAF.steps.planning.plan import Plan, Request
from tests.services.analyses import small_analysis
from tests.services.in_process import made_by, units_of

LUMINOSITY, EDGES = 50.0, [30, 40, 50, 60]
#: By file: the number of events, and the numbers of partons that they can have.
INPUTS = {
    "dy_0": (60, [0, 1]),
    "dy_empty": (0, [0]),
    "dy1j": (40, [1]),
    "tt_0": (40, [0]),
    "tt_bad": (40, [0]),
    "tt_more": (30, [0]),
    "soft": (10, [0]),
    "x300": (40, [0]),
    "a": (40, [0]),
    "b": (40, [0]),
}
FILES = {
    "config/global.yaml": """
        anaTupleDef: tuple.py
        histTupleDef: late.py
        payload_producers: { extra: { definition: extra.py } }
        lumiFile: none
        genWeight_sign_only: true
        max_dropped_fraction: 0.5
        nEventsPerFile: { backgrounds: 5 }
        min_pt: 25
        variables: [ mass ]
        category_definition: { central: abs(eta) < 2 }
        custom_regions: regions
        regions: { high: extra_twice > 80, low: "!high" }
        statistics: { channels: { high_central: mass } }
    """,
    "config/plot/histograms.yaml": f"mass: {{ x_bins: {EDGES} }}",
    "config/phys_models.yaml": "M: { backgrounds: [DY, Top, Soft], signals: [X], data: [Data] }",
    "config/processes.yaml": r"""
        DY: { datasets: [ DY, DY1J ], processors: [ { config: config/stitching.yaml } ] }
        Top: { sub_processes: [ TT ] }
        TT: { datasets: [ TT, TT_ext1 ] }
        Soft: { datasets: [ Soft ] }
        X:
          is_meta_process: true
          meta_setup: { dataset_name_pattern: X_M(\d+), parameters: [M], process_name: "X${M}" }
        Data: { datasets: [ A, B ] }
    """,
    "config/stitching.yaml": """
        bins:
          - { name: 0J, selection: partons == 0, crossSection: 6 }
          - { name: 1J, selection: partons == 1, crossSection: 3 }
          - { name: 2J, selection: partons == 2, crossSection: 0.01 }
    """,
    "config/weights.yaml": """
        norm:
          pileup: { name: "CMS_pu{}", processes: [ DY, X ] }
          tag: { expression: "tag{scale}", name: "CMS_tag{}", processes: [ TT ] }
        shape:
          scale: { name: "CMS_scale{}" }
    """,
    "config/Lender/global.yaml": "luminosity: 1",
    "config/Lender/datasets.yaml": """
        DY: { files: [ in/dy_*.root ] }
        DY1J: { files: [ in/dy1j.root ] }
        TT: { crossSection: 2, files: [ in/tt_0.root, in/tt_bad.root ], dropFiles: "*_bad.root" }
        TT_ext1: { crossSection: 2, files: [ in/tt_more.root ] }
        Soft: { crossSection: 5, files: [ in/soft.root ] }
        X_M300: { crossSection: 1, files: [ in/x300.root ] }
    """,
    "config/Era/global.yaml": f"luminosity: {LUMINOSITY}\nreuse_mc_from_era: Lender",
    "config/Era/datasets.yaml": "A: { files: [ in/a.root ] }\nB: { files: [ in/b.root ] }",
    "tuple.py": """
        from FLAF import Producer, Varied
        producer = Producer()
        producer.shift("pt", name="scale")(lambda e, sign: e.pt * (1 + 0.1 * sign))
        producer.cut(lambda e: e.pt > e.config["min_pt"], name="hard")
        producer.keep("pt", "eta")
        producer.column(lambda e: 0.9, name="tagCentral")
        producer.column(lambda e: 0.9 + e.pu / 10, name="tagUp")
        producer.column(lambda e: 0.9 - e.pu / 10, name="tagDown")
        producer.weight(lambda e: e.tagCentral, name="tag_factor")

        @producer.weight(preserve_normalization=True)
        def pileup(e):
            level = e.pu * e.pt / 40
            return Varied(1 + level, up=1 + 2 * level, down=1 + level / 2)
    """,
    "extra.py": """
        from FLAF import Producer
        producer = Producer()
        producer.column(lambda e: 2 * e.pt, name="twice")
    """,
    "late.py": """
        from FLAF import Producer, Varied
        producer = Producer()
        producer.cut(lambda e: e.extra_twice < 130, name="not_too_hard")
        producer.column(lambda e: e.pt + e.eta, name="mass")
        producer.weight(lambda e: Varied(e.pt / 40, up=e.pt / 30, down=e.pt / 50), name="slope")
    """,
}
#: By process: its files, the cross section by number of partons, and its systematics.
SAMPLES = {
    "DY": (["dy_0", "dy1j"], [6, 3], ["CMS_scale", "CMS_pu", "slope"]),
    "Top": (["tt_0", "tt_more"], [2], ["CMS_scale", "CMS_tag", "slope"]),
    "Soft": (["soft"], [5], ["CMS_scale", "slope"]),
    "X300": (["x300"], [1], ["CMS_scale", "CMS_pu", "slope"]),
}


@pytest.fixture(scope="module")
def events():
    random, files = np.random.default_rng(3), {}
    for name, (size, partons) in INPUTS.items():
        files[name] = {
            "run": np.ones(size, np.uint32),
            "luminosityBlock": np.ones(size, np.uint32),
            "event": np.arange(size, dtype=np.uint64) + np.uint64(30 if name == "b" else 0),
            "genWeight": random.choice([-2.0, 1.0, 3.0, 4.0, 7.0], size),
            "partons": random.choice(partons, size),
            "pt": random.uniform(*((5, 10) if name == "soft" else (20, 70)), size),
            "eta": random.uniform(-2.4, 2.4, size),
            "pu": random.uniform(0, 1, size),
        }
    for branch, values in files["b"].items():
        values[:10] = files["a"][branch][30:]
    return files


@pytest.fixture(scope="module")
def produced(events, tmp_path_factory):
    analysis = small_analysis(tmp_path_factory.mktemp("together"), FILES, events)
    for step in ("YieldTableTask", "DatacardTask"):
        made_by(analysis, step, "Era")
    return analysis


def rows_of(events, names):
    return [
        dict(zip(events[name], values, strict=True))
        for name in names
        for values in zip(*events[name].values(), strict=True)
    ]


def simulated(rows, cross_sections, variation):
    """The pt, eta and weight of every generated event."""
    scale = {"CMS_scaleUp": 1.1, "CMS_scaleDown": 0.9}.get(variation, 1)
    level = {"CMS_puUp": 2, "CMS_puDown": 0.5}.get(variation, 1)
    tag = {"CMS_tagUp": 0.1, "CMS_tagDown": -0.1}.get(variation, 0)
    slope = {"slopeUp": 30, "slopeDown": 50}.get(variation, 40)

    def generated(row):
        return np.sign(row["genWeight"]) * (1 + level * row["pu"] * scale * row["pt"] / 40)

    sums = defaultdict(float)
    for row in rows:
        sums[row["partons"]] += generated(row)
    for row in rows:
        pt, share = scale * row["pt"], generated(row) / sums[row["partons"]]
        expected = LUMINOSITY * cross_sections[row["partons"]] * share
        yield pt, row["eta"], expected * (0.9 + tag * row["pu"]) * pt / slope


@pytest.fixture(scope="module")
def expected(events):
    """Sums of weights and of their squares, with flow bins, by the histogram's name."""
    data = {row["event"]: row for row in rows_of(events, ["a", "b"])}
    filled = {"Data": [(row["pt"], row["eta"], 1) for row in data.values()]}
    for process, (names, cross_sections, systematics) in SAMPLES.items():
        for variation in ["", *map("".join, product(systematics, ["Up", "Down"]))]:
            found = simulated(rows_of(events, names), cross_sections, variation)
            filled[f"{process}_{variation}".rstrip("_")] = found
    histograms = {}
    for name, entries in filled.items():
        high, low = np.zeros((2, 2, len(EDGES) + 1))
        for pt, eta, weight in entries:
            if 25 < pt < 65 and abs(eta) < 2:
                place = sum(pt + eta >= edge for edge in EDGES)
                (high if pt > 40 else low)[:, place] += weight, weight**2
        histograms |= {f"high_central/{name}": high, f"low_central/{name}": low}
    return histograms


def table(analysis, stem):
    return json.loads((analysis.root / f"output/v1/Yields/Era/{stem}.json").read_text())["tables"][
        0
    ]


def test_every_histogram_is_that_of_an_event_loop(produced, expected):
    with uproot.open(produced.root / "output/v1/Hists_merged/Era/mass/mass.root") as file:
        assert set(file.keys(filter_classname="TH1D", cycle=False)) == set(expected)
        for name, sums in expected.items():
            found = file[name].values(flow=True), file[name].variances(flow=True)
            np.testing.assert_allclose(found, sums, rtol=1e-9, atol=1e-9, err_msg=name)


def test_tables_and_cards_hold_the_same_yields_with_the_overflow(produced, expected):
    def integral(name):
        return pytest.approx(expected[f"high_central/{name}"][0].sum())

    for stem, process in product(["yields", "histogram_yields"], [*SAMPLES, "Data"]):
        assert table(produced, stem)["rows"][process]["high_central"]["value"] == integral(process)
    with uproot.open(produced.root / "output/v1/Datacards/Era/X300/shapes.root") as file:
        shapes = {
            name: one.values().sum() for name, one in file["high_central_Era"].items(cycle=False)
        }
    assert shapes.pop("data_obs") == integral("Data")
    wanted = {name.split("/")[1] for name in expected if not name.count("/Soft")} - {"Data"}
    assert shapes == {name: integral(name) for name in wanted}


def test_the_cutflow_of_data_has_a_row_for_duplicates(produced, events):
    hard = [row for row in rows_of(events, ["a", "b"]) if row["pt"] > 25]
    rows = table(produced, "cutflow")["rows"]
    assert rows["hard"]["Data"]["events"] == len(hard)
    assert rows["not a duplicate"]["Data"]["events"] == len({row["event"] for row in hard})


def test_tables_say_what_cross_section_has_no_events(produced):
    note = "DY in Era: no events in stitching bin(s) 3, so 0.01 pb are missing"
    assert table(produced, "yields")["notes"].count(note) == 1


def test_tables_name_the_dropped_files(produced):
    note = "TT in Era: files left out of events and weight sums: *_bad.root"
    assert note in table(produced, "cutflow")["notes"]


def test_tables_of_borrowed_tuples_name_the_files_that_the_lender_dropped(analysis):
    (analysis.root / "output/v1").rename(analysis.root / "output/theirs")
    analysis.edit("config/Lender/datasets.yaml", ', dropFiles: "*_bad.root"', "")
    analysis.edit("config/Lender/datasets.yaml", "in/soft.root ]", "in/soft.root ], dropFiles: x")
    made_by(analysis, "YieldTableTask", "Era", ana_tuple_version="theirs")
    note = "TT in Era: files left out of events and weight sums: *_bad.root"
    for stem in ("yields", "histogram_yields", "cutflow"):
        assert [text for text in table(analysis, stem)["notes"] if "left out" in text] == [note]


def test_a_misspelt_branch_names_the_stitching_bin_that_reads_it(analysis):
    analysis.edit("config/stitching.yaml", "partons == 1", "parton == 1")
    with pytest.raises(RunStopped, match=r"selection of '1J': .* Did you mean 'partons'"):
        made_by(analysis, "AnaTupleFileTask", "Era", datasets=("DY1J",))


def test_a_file_without_event_ids_goes_through_the_whole_chain(analysis, shared):
    (file,) = (shared / "nanoaod").glob("Run2012BC_*.root")
    for name in ("tuple.py", "extra.py", "late.py"):
        analysis.write(name, "import awkward as ak, FLAF\nproducer = FLAF.Producer()\n")
    code = """
        good = lambda e: e.Muon[(e.Muon.pt > 20) & (abs(e.Muon.eta) < 2.4)]
        producer.define(lambda e: good(e)[ak.argsort(good(e).pt, ascending=False)], name="mu")
        producer.cut(lambda e: ak.num(e.mu) > 1, name="two")
        producer.cut(lambda e: e.mu[:, 0].charge != e.mu[:, 1].charge, name="opposite")
        producer.column(lambda e: (e.mu[:, 0] + e.mu[:, 1]).mass, name="m")
        producer.column(lambda e: 0.0, name="eta")
    """
    analysis.append("tuple.py", dedent(code))
    analysis.append("extra.py", "producer.column(lambda e: 2 * e.m, name='twice')")
    analysis.append("late.py", "producer.column(lambda e: e.extra_twice / 2, name='mass')")
    analysis.write("config/plot/histograms.yaml", "mass: { x_bins: [60, 120] }")
    analysis.write("config/phys_models.yaml", "M: { data: [ Old ] }")
    analysis.append("config/processes.yaml", "Old: { datasets: [ Old ] }")
    analysis.append("config/Era/datasets.yaml", f"Old: {{ files: [ {file} ] }}")
    made_by(analysis, "YieldTableTask", "Era")
    merged = read_merged(analysis.root / "output/v1/Hists_merged/Era/mass/mass.root")
    assert merged.bins("high_central", "Old")[0] == [99]
    assert table(analysis, "cutflow")["rows"]["histTupleDef"]["Old"]["events"] == 126


def borrowing(analysis):
    plan = Plan(analysis.root, Request(("Era",), "v2", ana_tuple_version="v1"))
    return units_of(plan, "AnaTupleMergeTask")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("global.yaml", "sign_only: true", "sign_only: false", "genWeight_sign_only: True"),
        ("stitching.yaml", "partons == 1", "partons == 3", "stitching bins: .*partons == 1"),
        ("phys_models.yaml", "], data: [Data", ", Data", "data: True"),
        ("processes.yaml", "[ A, B ]", "[ B ]", "B lacks the events that A also has"),
    ],
)
def test_borrowed_tuples_that_were_counted_otherwise_are_refused(analysis, file, old, new, message):
    analysis.edit(f"config/{file}", old, new)
    with pytest.raises(UsageError, match=message):
        borrowing(analysis)


def test_borrowed_tuples_serve_other_cross_sections_and_fewer_datasets(analysis):
    analysis.edit("config/stitching.yaml", "crossSection: 6", "crossSection: 7")
    analysis.edit("config/processes.yaml", "[ A, B ]", "[ A ]")
    assert {unit.id.dataset for unit in borrowing(analysis)} >= {"DY", "A"}


def test_a_blinded_variable_that_is_only_fitted_hides_its_category_in_tables(analysis):
    analysis.edit("config/global.yaml", "high_central: mass", "high_central: pt")
    analysis.append("config/plot/histograms.yaml", "pt: { x_bins: [40, 70], blind: high }")
    made_by(analysis, "YieldTableTask", "Era")
    data = table(analysis, "yields")["rows"]["Data"]
    assert data["high_central"]["value"] is None
    assert data["low_central"]["value"] > 0
    assert table(analysis, "cutflow")["rows"]["hard"]["Data"]["events"] is None


def test_without_variations_borrowed_tuples_give_the_nominal_alone(analysis, expected):
    (analysis.root / "output/v1").rename(analysis.root / "output/theirs")
    analysis.append("config/global.yaml", "compute_unc_variations: false")
    made_by(analysis, "HistMergerTask", "Era", ana_tuple_version="theirs")
    merged = read_merged(analysis.root / "output/v1/Hists_merged/Era/mass/mass.root")
    for process in SAMPLES:
        assert merged.variations(process) == ()
        found = merged.bins("low_central", process, flow=True)
        np.testing.assert_allclose(found, expected[f"low_central/{process}"], atol=1e-9)


def test_every_run_says_that_use_dataset_cross_section_has_no_effect(analysis):
    stitcher = "processors: [ { useDatasetCrossSection: true } ]"
    analysis.edit("config/processes.yaml", "TT_ext1 ]", f"TT_ext1 ], {stitcher}")
    remarks = Plan(analysis.root, Request(("Era",), "v1")).remarks()
    assert any("TT.processors.useDatasetCrossSection: no effect" in text for text in remarks)


def test_a_dataset_without_selected_events_needs_no_column_types(analysis):
    code = """
        @producer.column
        def ratios(e):
            # Fails without events, as a trained model's `predict` does.
            return np.stack([[1.0, 2.0] for _ in range(len(e))])
    """
    analysis.append("tuple.py", "import numpy as np\n" + dedent(code))
    analysis.edit("config/global.yaml", "extra.py }", "extra.py, sums: { all: 'ratios[1]' } }")
    analysis.write("config/weights.yaml", "norm: { r: { expression: 'tag{scale} * ratios[0]' } }")
    assert made_by(analysis, "HistTupleProducerTask", "Era", datasets=("Soft",))
