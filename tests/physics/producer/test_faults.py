"""Each fault is told apart from the others, and its message says where it is."""

import io

import pytest
import uproot

from FLAF.config import datasets
from FLAF.errors import AnalysisError, InputError, StorageError, StorageUnavailable
from FLAF.physics.producer.context import WITHHELD_KEYS

JETS = 'producer.column(lambda e: e.Jet.pt, name="x")'


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("column", "None", "`return` missing"),
        ("column", "e.nJet[e.nJet > 0]", r"entries for 60 events"),
        ("column", "ak.firsts(e.Muon).pt", "None for .* ak.fill_none"),
        ("column", "ak.mask(e.Muon.pt, e.nMuon > 1)", "None for"),
        ("column", "e.Muon", "field by field"),
        ("column", "np.full(len(e), 'a')", "of numbers"),
        ("column", "ak.sum(e.Jet.pt)", "axis=1"),
        ("cut", "ak.any(e.Jet.pt > 20)", "axis=1"),
        ("cut", "e.Muon.pt > 20", "ak.any"),
        ("cut", "e.nMuon", "True or False"),
        ("cut", "e[e.nMuon > 0]", "cannot be sliced"),
        ("cut", "e.config['min_pt']", "no key 'min_pt'. Did you mean 'min_pT'"),
        ("cut", "e.dataset.mass", "'DY' has no key 'mass'"),
        ("cut", "e.dataset.get('crossSection') is None", "cannot read a dataset's crossSection"),
        ("cut", "'dirName' in e.dataset.metadata", "cannot read a dataset's dirName"),
        ("cut", "e.file('sf.json')", "not among the analysis's files"),
        ("weight", "np.where(e.nJet > 0, 1, np.nan)", "NaN or infinite"),
        ("weight", "Varied(1, up=np.inf, down=1)", "xUp is NaN or infinite"),
        ("weight", "{'a': 1e200, 'b': 1e200}", "overflows"),
        ("weight", "e.Jet.pt", "ak.prod"),
        ("weight", "{'a__b': 1}", "cannot be used as a name"),
    ],
)
def test_an_unusable_result_is_refused(run, tmp_path, kind, body, message):
    with pytest.raises(AnalysisError, match=message) as caught:
        run(f'producer.{kind}(lambda e: {body}, name="x")', config={"min_pT": 1})
    assert "dataset DY, file input.root" in str(caught.value)
    assert not list(tmp_path.glob("*.root"))


def test_each_known_key_of_a_dataset_is_either_metadata_or_refused():
    metadata = {*datasets._METADATA, "genModel"}
    assert set(datasets._DatasetEntry.__annotations__) == {*metadata, *WITHHELD_KEYS}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('producer.column(lambda e: e.MET.pt * 1e60, name="x", dtype="float32")', "do not fit"),
        (f"{JETS}\n{JETS}", "already has that name"),
        ("producer.column(lambda e: 1)", "needs name="),
        ('producer.column(len, name="weight")', "FLAF itself uses"),
        ('producer.define(len, name="config")', "FLAF itself uses"),
        ('producer.column(len, name="pt__jesUp")', "cannot be used as a name"),
        ("producer.shift(len)", "expects branch names"),
        ('producer.correct("genWeight")(len)', "cannot replace"),
        ("second = Producer()", "holds producer and second"),
        ("del producer", "holds none"),
        ("def broken(:", r'File "definition0.py", line 5'),
        ('producer.column(lambda e: e.PV.npvs, name="x", dtype="int8")', "do not fit in int8"),
        (
            f'producer.cut(lambda e: e.x, name="early")\n{JETS}',
            "only the defines and columns above",
        ),
        (f'{JETS}\nproducer.shift("Jet_pt", name="s")(lambda e, s: e.Jet.pt[:, :1])', "as many"),
        (f'{JETS}\nproducer.shift("Jet_pt", "Jet_eta", name="s")(lambda e, s: 1)', "a dict"),
        (f'{JETS}\nproducer.correct("Jet_pt", name="c")(lambda e: e.Jet.pt * np.nan)', "NaN"),
        (
            'producer.shift("MET_pt", name="s")(len)\n'
            'producer.weight(lambda e: {"s": Varied(1, up=1, down=1)}, name="w")',
            "another weight or a shift",
        ),
        (
            f'producer.cut(lambda e: True, name="c")\n{JETS}\n'
            'producer.weight(lambda e: e.x, name="w", preserve_normalization=True)',
            "above the first cut",
        ),
    ],
)
def test_a_wrong_definition_is_refused(run, code, message):
    with pytest.raises(AnalysisError, match=message):
        run(code)


@pytest.mark.parametrize(
    "code",
    [
        'producer.column(lambda e: e.Jet.jetID, name="x")',
        'producer.column(lambda e: e.Jet_jetID, name="x")',
        'producer.keep("Jet_jetID")',
        'producer.shift("Jet_jetID", name="x")(len)',
    ],
)
def test_a_missing_branch_names_the_file_and_near_matches(run, code):
    with pytest.raises(InputError, match=r"input\.root has no branch 'Jet_jetID'.* 'Jet_jetId'"):
        run(code)


def test_an_exception_shows_only_the_analysts_frames(run):
    code = """\
    def second(objects):
        return objects[:, 1]

    producer.define(lambda events: second(events.Muon), name="muon")
    producer.column(lambda events: events.muon.pt, name="pt")
    """
    with pytest.raises(AnalysisError) as caught:
        run(code)
    lines = str(caught.value).splitlines()
    assert lines[0] == "@producer.define 'muon' failed (dataset DY, file input.root):"
    assert [line for line in lines if "File" in line] == [
        '  File "definition0.py", line 8, in <lambda>',
        '  File "definition0.py", line 6, in second',
    ]
    assert lines[5].startswith("IndexError")


def damaged_basket(whole):
    with uproot.open(io.BytesIO(whole)) as file:
        branch = file["Events"]["Jet_pt"]
        end = int(branch.member("fBasketSeek")[1] + branch.member("fBasketBytes")[1])
    return whole[: end - 2] + bytes(byte ^ 0xFF for byte in whole[end - 2 : end]) + whole[end:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "it is empty"),
        (lambda whole: b"<html>Not found</html>", "not a ROOT file"),
        (lambda whole: whole[:-100], "truncated"),
        (lambda whole: whole[:20], "cannot be read"),
        (damaged_basket, "cannot be read: it is damaged"),
    ],
)
def test_a_damaged_file_is_an_input_error(run, toy, tmp_path, damage, message):
    (path := tmp_path / "damaged").write_bytes(damage(toy.path.read_bytes()))
    with pytest.raises(InputError, match=rf"input\.root .*{message}"):
        run(JETS, path, chunk=25)
    assert not list(tmp_path.glob("*.root"))


def test_an_absent_file_or_tree_is_an_input_error(run, tmp_path):
    with pytest.raises(InputError, match=r"input\.root cannot be opened"):
        run(JETS, tmp_path / "absent")
    with pytest.raises(InputError, match=r"no tree 'events'.*Did you mean 'Events'"):
        run(JETS, tree="events")


class Flaky(io.BytesIO):
    """Fails from its `left`-th read on: with `failure`, or else by returning nothing."""

    def __init__(self, data, left, failure):
        super().__init__(data)
        self.left, self.failure = left, failure

    def read(self, size):
        self.left -= 1
        if self.left < 0 and self.failure:
            raise self.failure
        return super().read(size) if self.left >= 0 else b""


@pytest.mark.parametrize("failure", [TimeoutError("late"), StorageUnavailable("down"), None])
def test_a_failed_read_is_a_storage_error_wherever_it_happens(run, toy, failure):
    code = """
    @producer.column
    def x(events):
        try:
            return ak.sum(ak.combinations(events.Jet, 2)["0"].eta, axis=1)
        except Exception:
            return 0
    """
    data = toy.path.read_bytes()
    run(code, healthy := Flaky(data, 1000, failure))
    assert not healthy.closed
    for left in range(0, 1000 - healthy.left, 2):
        with pytest.raises(StorageUnavailable if "down" in str(failure) else StorageError):
            run(code, Flaky(data, left, failure))


def test_a_url_is_read_like_a_file(run, toy):
    import fsspec

    with fsspec.open("memory://producer/toy.root", "wb") as file:
        file.write(toy.path.read_bytes())
    assert run(JETS, "memory://producer/toy.root").columns == run(JETS).columns
    with pytest.raises(StorageError, match=r"input\.root"):
        run(JETS, "memory://producer/absent.root")


def test_a_varied_column_is_not_read_as_its_nominal_through_a_define_above_a_cut(run):
    code = """
        producer.column(lambda e: Varied(2.0, up=3.0, down=1.0), name="sf")
        producer.define(lambda e: e.sf * 2, name="doubled")
        producer.cut(lambda e: e.HLT.Mu50, name="trigger")
        producer.weight(lambda e: e.doubled, name="w")
    """
    with pytest.raises(AnalysisError, match="'sf' has variations"):
        run(code)
