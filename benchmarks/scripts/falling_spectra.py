"""Writes a small sample with a falling spectrum for each name: falling_spectra FOLDER NAME..."""

import sys
from pathlib import Path

import numpy as np
import uproot

EVENTS = 5000


def main(folder: Path, names: list[str]) -> None:
    random = np.random.default_rng(1)
    for name in names:
        branches = {
            "run": np.ones(EVENTS, np.uint32),
            "luminosityBlock": np.ones(EVENTS, np.uint32),
            "event": random.choice(2**40, EVENTS, replace=False).astype(np.uint64),
            "genWeight": np.ones(EVENTS),
            "pt": random.exponential(70, EVENTS),
            "group": random.integers(0, 30, EVENTS),
        }
        with uproot.recreate(folder / f"{name}.root") as file:
            file.mktree("Events", {key: one.dtype for key, one in branches.items()}).extend(
                branches
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
