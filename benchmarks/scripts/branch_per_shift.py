"""Copies a tuple in the layout that suits the peers, a branch per shift: SOURCE TARGET"""

import sys
from pathlib import Path

import uproot

from FLAF.physics.tuples.reader import CHUNK_ROWS, open_tuples

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    with (
        open_tuples([source]) as tuples,
        uproot.recreate(target, compression=uproot.ZSTD(1)) as file,
    ):
        tree = file.mktree("Events", {name: tuples.type_of(name).dtype for name in tuples.stored})
        for chunk in tuples.chunks(CHUNK_ROWS):
            tree.extend({name: chunk.column(name) for name in tuples.stored})
