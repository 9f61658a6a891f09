"""Merges copies of a tuple, as AnaTupleMergeTask does: merge OUTPUT TUPLE COPIES"""

import sys
from pathlib import Path

from FLAF.engine.runner.process import tuned_for_units
from FLAF.physics.tuples.merge import merge

if __name__ == "__main__":
    with tuned_for_units():
        merge([Path(sys.argv[2])] * int(sys.argv[3]), Path(sys.argv[1]))
