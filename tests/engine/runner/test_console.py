import os
import subprocess

from tests.services.analyses import Analysis


def test_a_run_whose_reader_has_left_stops_with_one_line(dimuon):
    read, write = os.pipe()
    os.close(read)
    command = dimuon.law_command("InputFileTask", era="Run2_2018")
    process = dimuon.start(*command, stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    (line,) = process.communicate()[1].splitlines()
    assert line.startswith("Stopped, because the output was closed.")
    assert process.returncode == 40


def test_what_the_terminal_cannot_show_is_escaped(tmp_path):
    analysis = Analysis(tmp_path)
    analysis.write("config/global.yaml", "")
    (tmp_path / "data/v\N{GREEK SMALL LETTER MU}/leases").mkdir(parents=True)
    analysis.env = {"PYTHONIOENCODING": "latin-1"}
    assert "v\\u03bc" in analysis.flaf("list", "versions")
