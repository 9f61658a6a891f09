"""Writes toy events with about six jets, and muons and electrons: busy_events OUTPUT EVENTS"""

import sys

import awkward as ak
import numpy as np
import uproot

BASKET_EVENTS = 10_000


def rounded(values, bits):
    """As float32 with a short mantissa, as NanoAOD stores it."""
    dropped = 23 - bits
    integers = np.asarray(values, np.float32).view(np.uint32) + np.uint32(1 << dropped - 1)
    return (integers >> dropped << dropped).view(np.float32)


def collection(random, events, mean, pt, eta, more):
    """About `mean` objects per event, in order of pt.

    `pt` has the lowest pt and the mean above that, `eta` the spread in eta, and `more(pts)` gives
    the further fields.
    """
    counts = random.poisson(mean, events)
    size = counts.sum()
    pts = ak.unflatten(pt[0] + random.exponential(pt[1], size), counts)
    pts = ak.flatten(ak.sort(pts, ascending=False)).to_numpy()
    fields = {
        "pt": rounded(pts, 10),
        "eta": rounded(random.normal(0, eta, size), 12),
        "phi": rounded(random.uniform(-np.pi, np.pi, size), 12),
    }
    return ak.unflatten(ak.zip(fields | more(pts)), counts)


def basket(random, start, events):
    def jet(pt):
        return {
            "mass": rounded(pt * random.uniform(0.08, 0.25, len(pt)), 10),
            "btag": rounded(random.random(len(pt)) ** 4, 10),
        }

    def lepton(pdg_id, mass, flag):
        def fields(pt):
            charge = random.choice(np.array([-1, 1], np.int32), len(pt))
            return {
                "mass": np.full(len(pt), mass, np.float32),
                "charge": charge,
                "pdgId": -pdg_id * charge,
                flag: random.random(len(pt)) < 0.8,
            }

        return fields

    return {
        "run": np.ones(events, np.uint32),
        "luminosityBlock": (1 + np.arange(start, start + events) // 1500).astype(np.uint32),
        "event": np.arange(start + 1, start + events + 1, dtype=np.uint64),
        "genWeight": np.ones(events, np.float32),
        "MET_pt": random.rayleigh(45, events).astype(np.float32),
        "MET_phi": rounded(random.uniform(-np.pi, np.pi, events), 12),
        "Jet": collection(random, events, 6, (15, 45), 1.6, jet),
        "Muon": collection(random, events, 1.4, (3, 30), 1.2, lepton(13, 0.1057, "mediumId")),
        "Electron": collection(random, events, 0.8, (5, 30), 1.2, lepton(11, 0.0005, "convVeto")),
    }


def main(output, events):
    random, events, tree = np.random.default_rng(1), int(events), None
    with uproot.recreate(output, compression=uproot.ZSTD(5)) as file:
        for start in range(0, events, BASKET_EVENTS):
            branches = basket(random, start, min(BASKET_EVENTS, events - start))
            if tree is None:
                types = {name: ak.Array(one).type.content for name, one in branches.items()}
                tree = file.mktree("Events", types)
            tree.extend(branches)


if __name__ == "__main__":
    main(*sys.argv[1:])
