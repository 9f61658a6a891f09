"""The whole chain on toy events whose true cross sections are known."""

import numpy as np
import pytest

from FLAF import Producer, Varied
from FLAF.physics.tuples.merge import merge
from FLAF.physics.tuples.normalisation import factors, normalised_cutflow
from FLAF.physics.tuples.reader import open_tuples
from FLAF.physics.tuples.settings import StitchBin, WeighSettings
from FLAF.physics.tuples.summary import total
from FLAF.physics.tuples.weigh import weigh

LUMINOSITY, CROSS_SECTIONS, SLOPES = 10.0, (70.0, 20.0, 10.0), (20.0, 50.0, 90.0)
BINS = tuple(StitchBin(f"{n}J", f"LHE_NpNLO == {n}") for n in range(3))
# The share of each jet multiplicity, and the size of genWeight.
SAMPLES = {"inclusive": ([0.7, 0.2, 0.1], 500.0), "1J": ([0, 1, 0], 90.0), "2J": ([0, 0, 1], 40.0)}


def toy_file(random, shares, size, events=5000):
    jets = random.choice(3, events, p=shares)
    return {
        "LHE_NpNLO": jets.astype(np.uint8),
        "pt": random.exponential(np.array(SLOPES)[jets]),
        "vertices": random.uniform(0.5, 1.5, events),
        "genWeight": size * random.choice([1.0, -1.0], events, p=[0.85, 0.15]),
    }


@pytest.mark.parametrize(("threshold", "sign_only"), [(0, False), (60, False), (60, True)])
def test_a_stitched_sample_matches_the_inclusive_cross_section(run, tmp_path, threshold, sign_only):
    producer = Producer()
    producer.weight(
        lambda events: Varied(2 * events.vertices, up=events.vertices**2, down=1.0),
        name="pu",
        preserve_normalization=True,
    )
    producer.cut(lambda events: events.pt >= threshold, name="hard")
    random = np.random.default_rng(1)
    files = {
        name: [
            run(producer, toy_file(random, *sample), stitch_bins=BINS, sign_only=sign_only)
            for _ in range(2)
        ]
        for name, sample in SAMPLES.items()
    }
    sums = {name: total(one.summary for one in own) for name, own in files.items()}

    weights, last_rows = {"weight": [], "weight__puUp": [], "weight__puDown": []}, []
    for name, own in files.items():
        settings = WeighSettings(name, LUMINOSITY, CROSS_SECTIONS, sign_only)
        scale = factors(settings, sums[name], [sums[other] for other in sums if other != name])
        merge([one.path for one in own], tmp_path / "merged.root")
        weigh(settings, scale, [tmp_path / "merged.root"], tmp_path / "final.root")
        last_rows.append(normalised_cutflow(sums[name], scale)[-1])
        with open_tuples([tmp_path / "final.root"]) as tuples:
            for column, values in weights.items():
                values.extend(tuples.read(column))

    expected = LUMINOSITY * np.dot(CROSS_SECTIONS, np.exp(-threshold / np.array(SLOPES)))
    for values in weights.values():
        error = np.linalg.norm(values)
        assert error < 0.04 * expected
        # Without a cut the normalisation is exact, in every variation.
        assert sum(values) == pytest.approx(
            expected, abs=2 * error if threshold else 1e-6 * expected
        )
    assert sum(row.sumw for row in last_rows) == pytest.approx(sum(weights["weight"]), rel=1e-6)
