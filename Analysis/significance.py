"""The command of the step `significance` in config/steps.yaml: S / sqrt(B) under the peak."""

import sys
from pathlib import Path

import uproot

source, target = sys.argv[1:]
rows = ["category,signal,background,significance"]
with uproot.open(source) as file:
    for category in file.keys(recursive=False, cycle=False):
        signal, drell_yan, top = (
            file[category][process].to_hist()[122j:128j].sum().value
            for process in ("Higgs", "DY", "TT")
        )
        background = drell_yan + top
        significance = signal / background**0.5 if background > 0 else 0  # sidebands have no peak
        rows.append(f"{category},{signal:.4g},{background:.5g},{significance:.3g}")
Path(target).write_text("\n".join(rows) + "\n")
