"""Prints FLAF's `limit` or `impacts` for the card in FOLDER, and the CPU time after reading it."""

import json
import sys
import time
from pathlib import Path

from FLAF.physics.statistics.cards.reading import read_card
from FLAF.physics.statistics.fitting.likelihood import Likelihood
from FLAF.physics.statistics.fitting.limits import asymptotic_limit
from FLAF.physics.statistics.fitting.results import best_fit, compute_share
from FLAF.physics.statistics.settings import FitSettings

if __name__ == "__main__":
    model = read_card(Path(sys.argv[2], "datacard.txt"))
    started = time.process_time()
    likelihood, settings = Likelihood(model), FitSettings(toys=0)
    if sys.argv[1] == "limit":
        values = [asymptotic_limit(likelihood).observed]
    else:
        share = compute_share(best_fit(likelihood, settings), settings, 0, 1, lambda *_: None)
        values = [share.parameters[name].impact[1] for name in sorted(share.parameters)]
    print(json.dumps({"values": values, "seconds": time.process_time() - started}))
