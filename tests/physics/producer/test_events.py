"""What `events` hands out, and what happens before the analyst's cuts."""

import pytest

from FLAF.errors import FlafError


def test_arithmetic_is_done_in_64_bits(run, toy):
    code = """
    producer.column(lambda e: e.PV.npvs * 2 - 500, name="small")
    producer.column(lambda e: e.event + 1, name="next")
    producer.column(lambda e: e.MET.pt > 2.4, name="above")
    producer.column(lambda e: e.PV.npvs, name="narrow", dtype=np.uint8)
    producer.column(lambda e: e.narrow + e.narrow, name="twice")
    """
    result = run(code)
    assert (set(result.columns["small"]), set(result.columns["twice"])) == ({-100}, {400})
    assert result.columns["next"] == [event["event"] + 1 for event in toy.events]
    # The float32 nearest to 2.4 lies above it; float32 arithmetic would call the two equal.
    assert set(result.columns["above"]) == {True}
    assert {("event", "uint64"), ("narrow", "uint8")} <= set(result.types)


def test_no_function_can_change_what_another_sees(run, toy):
    code = """
    producer.define(lambda e: e.Muon, name="muons")
    producer.define(lambda e: np.ones(len(e)), name="ones")

    @producer.column
    def vandal(events):
        muons, pt = events.muons, events.Muon.pt
        pt *= 0
        muons["pt"] = pt
        muons["label"] = 1
        for array in (ak.to_numpy(ak.flatten(events.Muon.pt)), events.ones):
            array[:] = 0
        events.config["cuts"].clear()
        return ak.sum(muons.pt, axis=1)

    producer.column(lambda e: e.muons.pt * e.ones * e.config["cuts"][0], name="pt")
    """
    columns = run(code, config={"cuts": [1]}).columns
    assert set(columns["vandal"]) == {0}
    assert columns["pt"] == [[muon["pt"] for muon in event["Muon"]] for event in toy.events]


def test_none_fails_a_cut(run, toy):
    result = run('producer.cut(lambda e: ak.firsts(e.Muon).pt > 0, name="muon")')
    assert result.columns["event"] == [event["event"] for event in toy.events if event["Muon"]]


def test_certification_comes_first_and_then_the_met_flags(run):
    code = 'producer.cut(lambda e: e.count("seen", len(e)) or e.HLT.IsoMu24, name="trigger")'
    options = {"golden": {1: ((2, 3),)}, "met_flags": ("Flag_goodVertices",), "chunk": 15}
    summary = run(code, is_data=True, **options).summary
    rows = [(row.name, row.count) for row in summary.cutflow]
    assert rows == [("all events", 60), ("certified", 40), ("MET_flags", 36), ("trigger", 20)]
    assert summary.counters == {"seen": 36}


def test_an_absent_trigger_is_false_and_recorded(run):
    code = """
    producer.cut(lambda e: e.HLT.Gone | e.triggered(["IsoMu24", "IsoMu27"]), name="fired")
    producer.column(lambda e: hasattr(e.HLT, "dtype") or "HLT_Other" in e, name="probed")
    """
    result = run(code, chunk=25)
    assert result.columns["probed"] == [False] * 30
    assert result.summary.absent_triggers == {"HLT_Gone": 60, "HLT_IsoMu27": 60}


@pytest.mark.parametrize(
    "body",
    [
        'return e.HLT.New if hasattr(e.HLT, "New") else e.HLT.IsoMu24',
        'return e.HLT_New if hasattr(e, "HLT_New") else e.HLT.IsoMu24',
        'return e.DST.New if hasattr(e, "DST") else e.HLT.IsoMu24',
        'return getattr(e.HLT, "New", e.HLT.IsoMu24)',
        'return e.HLT[next(p for p in ("New", "IsoMu24") if hasattr(e.HLT, p))]',
        'return e.HLT["New" if any(map(hasattr, [e.HLT], ["New"])) else "IsoMu24"]',
        "try:\n  return e.HLT.New\n except AttributeError:\n  return e.HLT.IsoMu24",
        "try:\n  return e.HLT['New']\n except Exception:\n  return e.HLT.IsoMu24",
        "try:\n  return e['HLT_New']\n except:\n  return e.HLT.IsoMu24",
    ],
)
def test_a_fallback_for_an_absent_trigger_is_taken(run, body):
    # Many chunks, since Python changes the bytecode of a function that is called often.
    result = run(f"@producer.cut\ndef fired(e):\n {body}", chunk=3)
    assert len(result.columns["event"]) == 30
    assert not result.summary.absent_triggers


def test_an_absent_trigger_is_false_through_getattr_and_stays_absent_once_read(run):
    code = """
    producer.cut(lambda e: getattr(e.HLT, "Gone") | getattr(e, "HLT_IsoMu24"), name="fired")
    producer.column(lambda e: e["HLT", "Gone"] | hasattr(e.HLT, "Gone"), name="probed")
    """
    assert run(code, chunk=3).columns["probed"] == [False] * 30


def test_code_can_ask_what_a_file_has(run):
    code = """
    @producer.column
    def found(e):
        absent = hasattr(e.Jet, "puId") or "PFMET" in e or hasattr(e, "GenJet")
        return not absent and "Jet_jetId" in e and "jetId" in e.Jet.fields
    """
    assert set(run(code).columns["found"]) == {True}


def test_the_context_gives_dataset_settings_and_files(run, tmp_path):
    (tmp_path / "staged.txt").write_text("7")
    code = """
    @producer.column
    def value(e):
        assert (e.dataset, e.era, e.is_data) == ("DY", "Run3_2022", False)
        assert e.dataset.startswith("D") and e.dataset.get("width") is None
        return e.dataset.mass + e.config.get("offset", 0) + int(e.file("./sf/a.txt").read_text())
    """
    result = run(code, metadata={"mass": 125}, files={"sf/a.txt": tmp_path / "staged.txt"})
    assert set(result.columns["value"]) == {132}


def test_identity_belongs_to_the_event_and_not_to_its_place(run):
    column = 'producer.column(lambda e: e.identity, name="seed")'
    seeds = run(column).columns["seed"]
    assert len(set(seeds)) == 60
    cut = 'producer.cut(lambda e: e.HLT.IsoMu24, name="even")\n'
    assert run(cut + column, chunk=7).columns["seed"] == seeds[::2]


@pytest.mark.parametrize("form", ["ak.pad_none(e.Muon.pt, 2, clip=True)", "e.Muon.pt[:, :2]"])
def test_lists_of_any_layout_are_stored(run, toy, form):
    code = f"""
    producer.cut(lambda e: e.nMuon > 1, name="two")
    producer.column(lambda e: {form}, name="pts")
    producer.column(lambda e: np.ones((len(e), 2)), name="matrix")
    """
    columns = run(code, chunk=8).columns
    muons = [event["Muon"][:2] for event in toy.events if len(event["Muon"]) > 1]
    assert columns["pts"] == [[muon["pt"] for muon in pair] for pair in muons]
    assert columns["matrix"] == [[1, 1]] * len(muons)


def test_a_definition_imports_from_its_own_folder(run, tmp_path):
    from FLAF.physics.producer.loading import load_producer

    (tmp_path / "AnaProd").mkdir()
    (tmp_path / "AnaProd/sibling_of_the_definition.py").write_text("NAME = 'from_sibling'")
    (tmp_path / "AnaProd/main.py").write_text(
        "import FLAF, sibling_of_the_definition as s\n"
        "p = alias = FLAF.Producer()\np.define(len, name=s.NAME)"
    )
    producer = load_producer("AnaProd/main.py")
    assert [rule.name for rule in producer.rules] == ["from_sibling"]
    assert load_producer("AnaProd/main.py") is producer


@pytest.mark.parametrize(
    ("use", "text"),
    [
        ("ak.sum(e.Muon.pt > x, axis=1)", "20"),
        ("ak.sum(x == e.Muon.charge, axis=1)", "-1"),
        ("ak.sum(ak.Array(e.Muon.charge.tolist()) == x, axis=1)", "-1"),
        ("np.asarray(e.luminosityBlock) == x", "2"),
        ("np.maximum(e.MET.pt, x)", "2"),
        ("e.MET.pt > x + x", "2"),
        ("e.MET.pt * -x", "2"),
        ("x * 2", "2e-05"),
        ("x in [11, 13]", "13"),
        ("{13: 2}[x]", "13"),
        ("{(13, 1): 2}[x, 1]", "13"),
        ("x < e.config['own']['y']", "9"),
        ("10 if x else 0", "false"),
    ],
)
def test_a_quoted_number_that_is_used_as_a_number_is_refused_by_its_key(run, use, text):
    code = f"producer.column(lambda e: (lambda x: {use})(e.config['own']['x'][0]), name='y')"
    with pytest.raises(FlafError) as refusal:
        run(code, config={"own": {"x": [text], "y": "10"}})
    assert f"""events.config['own']['x'][0] is the text "{text}".""" in str(refusal.value)
    assert "drop its quotes" in str(refusal.value)


def test_a_quoted_number_is_still_text_among_text(run):
    code = """
    @producer.column
    def named(e):
        year = e.dataset.year
        texts = [year + "A", "UL" + year, year + year, "%s" % year, f"{year}",
                 {"2018": "key"}[year]]
        return int(year) == 2018 and year == "2018" and texts == [
            "2018A", "UL2018", "20182018", "2018", "2018", "key"
        ]
    """
    assert set(run(code, metadata={"year": "2018"}).columns["named"]) == {True}


def test_fields_lists_collections_and_the_names_above_as_well_as_branches(run):
    code = """
    producer.define(lambda e: e.Muon, name="above")
    names = ("genWeight", "Muon_pt", "Muon", "HLT", "above", "Tau", "below")
    for name in names:
        producer.column(lambda e, name=name: name in e.fields, name=f"has_{name}")
    producer.define(lambda e: e.Muon, name="below")
    """
    columns = run(code, max_events=1).columns
    found = {name[4:] for name, values in columns.items() if name[:4] == "has_" and values[0]}
    assert found == {"genWeight", "Muon_pt", "Muon", "HLT", "above"}
