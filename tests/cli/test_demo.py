import json
import subprocess
from pathlib import Path

import pytest

from FLAF.cli.demo import prepare_folder
from FLAF.cli.init import copy_example
from FLAF.errors import UsageError
from tests.services.demo import COMBINED, ERAS

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_named_analysis(monkeypatch):
    monkeypatch.delenv("ANALYSIS_PATH", raising=False)


def test_one_run_makes_every_plot_and_ends_with_their_folder_and_the_limit(demo):
    for era in (*ERAS, COMBINED):
        assert len(list((demo.store / "Plots" / era).glob("*/*.png"))) == 4 * 8
    limit = json.loads((demo.store / "Limits" / COMBINED / "Higgs" / "limit.json").read_text())
    assert demo.printed.count("units were made") == 1
    ending = demo.printed.rpartition("units were made")[2]
    assert str(demo.store / "Plots" / COMBINED) in ending
    assert str(demo.store / "Fits" / COMBINED) in ending
    assert f"limit on Higgs is {limit['expected'][2]:.3g} times" in ending


def test_a_second_demo_writes_nothing_and_leaves_git_nothing_to_add(demo, tmp_path):
    again = demo.copy(tmp_path / "again")
    again.env["ANALYSIS_PATH"] = str(CHECKOUT)
    before = again.outputs() | again.outputs("toys")
    printed = again.flaf("demo", ".", "--workers", "1")
    assert "Nothing to do" in printed
    assert str(again.root / "output/demo/Plots") in printed
    assert again.outputs() | again.outputs("toys") == before

    subprocess.run(["git", "init", "-q"], cwd=again.root, check=True)
    for rules in (again.root / ".gitignore", CHECKOUT / ".gitignore"):
        command = ["git", "ls-files", "--others", "--exclude-from", rules]
        files = subprocess.check_output(command, cwd=again.root, text=True).split()
        tops = {name.split("/")[0] for name in files}
        assert tops == {".gitignore", "AnaProd", "Analysis", "config"}


def test_in_a_checkout_it_runs_in_place(monkeypatch):
    monkeypatch.chdir(CHECKOUT / "docs")
    assert prepare_folder(None) == CHECKOUT


def test_it_never_runs_an_analysis_of_real_events(tmp_path, monkeypatch):
    copy_example(tmp_path)
    (tmp_path / "config/Run3_2022/global.yaml").write_text("luminosity: 7980\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="does not read the example's toys"):
        prepare_folder(tmp_path)
    assert prepare_folder(None) == tmp_path / "flaf-demo"
