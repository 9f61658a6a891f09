"""The examples in the manual's pages on statistics."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from pydantic import TypeAdapter

from FLAF.cli.main import main
from FLAF.physics.statistics.settings import StatisticsSection
from tests.services.pages import DOCS


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    return [text for own, text in found if own == language]


@pytest.mark.parametrize("text", blocks("statistics.md", "yaml") + blocks("fits.md", "yaml"))
def test_each_key_of_a_statistics_section_is_a_setting(text):
    written = {"channels": {"signal_region": "x"}} | yaml.safe_load(text)["statistics"]
    section = TypeAdapter(StatisticsSection).validate_python(written)
    assert all(getattr(section, key) for key in written)


def test_the_commands_and_the_call_fit_a_card(tmp_path, monkeypatch, capsys):
    shutil.copy(Path(__file__).with_name("combine") / "counting/datacard.txt", tmp_path)
    monkeypatch.chdir(tmp_path)
    (commands,), (program,) = blocks("datacards.md", ""), blocks("datacards.md", "python")
    for line in commands.replace("--toys 500", "--toys 5").splitlines():
        assert main(shlex.split(line.partition(">")[0])[1:]) == 0
    names = {}
    exec(program, names)
    assert names["fit"]["expected_significance"] == pytest.approx(0.70971, rel=1e-3)
