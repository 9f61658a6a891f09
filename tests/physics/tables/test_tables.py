import csv
import json

import pytest

from FLAF.physics.histograms.settings import Part, View
from FLAF.physics.tables import formats
from FLAF.physics.tables.formats import BLINDED, Cell, Table
from FLAF.physics.tables.lumi_coverage import coverage
from FLAF.physics.tables.yields import TOTAL, cutflow, event_yields, histogram_yields
from FLAF.physics.tuples.normalisation import CutYield
from tests.physics.histograms.samples import histograms, sums

ROLES = {"A": "background", "B": "background", "H": "signal", "Data": "data"}
MADE = histograms(
    Data=sums([1, 4000, 300, 20], data=True),
    A=sums([1, 2, 3, 3], sUp=[1, 4, 3, 3], sDown=[1, 1, 3, 3]),
    B=sums([0, 6, 10, 0]),
    H=sums([0, 1, 0, 0]),
)


def test_yields_total_the_backgrounds_with_both_uncertainties():
    table = event_yields("Yields", {"all": MADE}, ROLES, ())
    assert list(table.rows) == ["A", "B", TOTAL, "H", "Data"]
    assert table.rows[TOTAL]["all"] == Cell(25, 5, 2, 1, events=14)
    assert table.rows["B"]["all"] == Cell(16, 4, events=7)
    assert table.rows["Data"]["all"].value == 4321


@pytest.mark.parametrize(("policy", "expected"), [("fold", 9), ("drop", 5)])
def test_histogram_yields_follow_the_overflow_policy(policy, expected):
    table = histogram_yields("x", {"all": MADE.shown("all", View(overflow=policy))}, ROLES, ())
    assert table.rows["A"]["all"].value == expected


@pytest.mark.parametrize("write", formats.BY_SUFFIX.values())
def test_blinded_data_is_in_no_format(write):
    assert "4321" in write([event_yields("Yields", {"all": MADE}, ROLES, ())])
    tables = [
        event_yields("Yields", {"all": MADE}, ROLES, ["all"]),
        histogram_yields("x", {"all": MADE.shown("all", View())}, ROLES, ["all"]),
        histogram_yields("x", {"all": MADE.shown("all", View(blind=((0, 1),)))}, ROLES, ()),
    ]
    assert [table.rows["Data"]["all"] for table in tables] == [BLINDED] * 3
    assert "4321" not in write(tables)


def test_a_first_row_that_one_era_hides_does_not_follow_from_the_sum_of_eras():
    skimmed = {Part("E", "Data"): [CutYield("all", 50, 50, 50), CutYield("muons", 50, 50, 50)]}
    whole = {Part("F", "Data"): [CutYield("all", 900, 900, 900), CutYield("muons", 60, 60, 60)]}
    each = (cutflow("", flows, ROLES, blinded=True) for flows in (skimmed, whole, skimmed | whole))
    assert [one.rows["all"]["Data"] for one in each] == [BLINDED, Cell(900, events=900), BLINDED]


def test_a_cutflow_adds_datasets_and_passes_events_through_cuts_they_lack():
    simulated = [CutYield("all", 10, 100, 8), CutYield("muons", 4, 40, 4.5)]
    data = [CutYield("all", 9, 9, 9), CutYield("golden", 8, 8, 8), CutYield("muons", 3, 3, 3)]
    flows = {
        Part("E", "A", "a"): simulated,
        Part("E", "A", "b"): simulated,
        Part("E", "Data"): data,
    }
    rows = cutflow("Cutflow", flows, ROLES, blinded=False).rows
    assert list(rows) == ["all", "golden", "muons"]
    assert rows["golden"] == {"A": Cell(200, 4, events=20), "Data": Cell(8, events=8)}
    assert rows["muons"]["A"] == Cell(80, 3, events=8)
    hidden = cutflow("Cutflow", flows, ROLES, blinded=True).rows
    assert [row["Data"] for row in hidden.values()] == [Cell(9, events=9), BLINDED, BLINDED]


def test_a_wide_text_table_goes_on_below_itself():
    a, b, c = ("a" * 50, "b" * 50, "c" * 130)
    table = Table("T", "P", (a, b, c), {"r": {a: Cell(1), b: Cell(2), c: Cell(3)}}, ("note",))
    lines = [line.split() for line in formats.as_text([table]).splitlines() if line[:1] != "-"]
    assert lines == [["T"], ["P", a, b], ["r", "1", "2"], [], ["P", c], ["r", "3"], ["note"]]


def test_numbers_are_rounded_to_their_uncertainty_only_for_reading():
    cell = Cell(1234.5678, 1.234, 0.51, 0.26)
    tables = [Table("T", "P", ("c", "d"), {"r": {"c": cell, "d": Cell(0.0012345, 0.00021)}})]
    assert "1234.6 ± 1.2 +0.5/-0.3  0.00123 ± 0.00021" in formats.as_text(tables)
    assert r"$1234.6 \pm 1.2\,{}^{+0.5}_{-0.3}$" in formats.as_latex(tables)
    assert next(csv.DictReader(formats.as_csv(tables).splitlines()))["value"] == "1234.5678"
    assert json.loads(formats.as_json(tables))["tables"][0]["rows"]["r"]["c"]["stat"] == 1.234


def test_a_name_stays_text_in_every_format():
    name = "=a_b|<i>&\\input{x}\n\x1b"
    tables = [Table("T", "P", ("c",), {name: {"c": Cell(-1.0)}})]
    assert "=a_b|<i>&\\input{x}    -1" in formats.as_text(tables)
    assert r"| \=a\_b\|\<i\>\&\\input{x}   | -1 |" in formats.as_markdown(tables)
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\&\textbackslash{}input\{x\}" in (
        formats.as_latex(tables)
    )
    row = next(csv.DictReader(formats.as_csv(tables).splitlines()))
    assert (row["row"][:4], row["value"]) == ("'=a_", "-1.0")
    assert list(json.loads(formats.as_json(tables))["tables"][0]["rows"]) == [name]


def test_certified_sections_that_no_dataset_has_are_missing():
    found = coverage(
        "Lumi", {"A": {5: ((1, 3),)}, "B": {5: ((3, 6),)}}, {5: ((1, 8),), 9: ((1, 4),)}
    )
    assert found.processed == {5: ((1, 6),)}
    assert found.missing == {5: ((7, 8),), 9: ((1, 4),)}
    assert [cell.value for cell in found.table.rows["A"].values()] == [3, 5, 9]


def test_a_large_table_is_divided_into_pages_of_latex_that_have_each_cell_once():
    columns = tuple(f"category_{n}" for n in range(10))
    rows = {
        f"p{row}": {name: Cell(1000 + 10 * row + at) for at, name in enumerate(columns)}
        for row in range(50)
    }
    pages = formats.as_latex([Table("T", "P", columns, rows)]).split(r"\begin{table}")[1:]
    assert [page.count("(continued)") for page in pages] == [0, 1, 1, 1]
    assert [page.count("$") // 2 for page in pages] == [7 * 40, 7 * 10, 3 * 40, 3 * 10]
    assert sorted("".join(pages).split("$")[1::2]) == [str(n) for n in range(1000, 1500)]


def test_an_abridged_table_keeps_its_first_columns_and_the_rows_that_are_not_optional():
    columns, signals = tuple(f"c{n}" for n in range(20)), [f"s{n}" for n in range(10)]
    table = Table("T", "P", columns, {name: {} for name in ("TT", *signals, "Data")})
    short = formats.abridged(table, signals)
    assert short.columns == columns[:12] and list(short.rows) == ["TT", *signals[:6], "Data"]
