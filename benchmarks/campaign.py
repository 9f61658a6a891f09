"""Packing by cost against fixed chunks, on a simulated campaign run by the real state machine.

python -m benchmarks.campaign
"""

import time
from dataclasses import replace
from math import ceil
from random import Random

from FLAF.engine.core.cost import CostModel
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.core.jobs import ProbeResult
from FLAF.engine.core.machine.state import Phase
from FLAF.engine.core.packing import ReadyUnits
from FLAF.engine.core.policy import HOUR, StepPolicy, Timeouts
from tests.simulation.driver import BACKEND, Disk, Driver
from tests.simulation.site import Faults, Site

NOISE = 0.3
CHEAPEST = 5e-4  # seconds per event
PACKED = StepPolicy(BACKEND, batch=True, overhead=10.0)
RECIPE = Recipe("", 1, guess=2e-4)


def campaign(files, datasets=50):
    """The units, ordered by dataset, and each dataset's seconds per event, spread 20-fold."""
    random = Random(1)
    rates = {f"d{n:02}": CHEAPEST * 20 ** (n / (datasets - 1)) for n in range(datasets)}
    units = [
        Unit(
            UnitId("tuple", "A", name, str(n)),
            RECIPE,
            (Place(("/store",), f"{name}/{n}.root"),),
            identity=f"{name} {n}",
            size=random.uniform(0.5e6, 1.5e6),
        )
        for name in rates
        for n in range(files // datasets)
    ]
    return units, rates


def exact_costs(units, rates):
    costs = CostModel()
    for unit in {unit.id.dataset: unit for unit in units}.values():
        costs.finished(unit, PACKED.overhead + rates[unit.id.dataset] * unit.size)
    return costs


def probed_costs(rates, random):
    costs = CostModel()
    for name, rate in rates.items():
        found = ProbeResult("tuple", RECIPE.digest, rate * random.lognormvariate(0, NOISE))
        costs.calibrate(UnitId("probe", "A", name), found)
    return costs


def pack(units, costs):
    ready = ReadyUnits(PACKED, costs)
    for unit in units:
        ready.add(unit)
    return ready.take(len(units), partly_filled=True)


def run(units, seconds, policy, costs):
    site = Site(Random(2), Faults(), seconds)
    timeouts = Timeouts(first_poll=600, poll_interval=600)
    driver = Driver(site, Disk(costs=costs), units, lambda *_: policy, 2000, timeouts)
    state = driver.run(check=False)
    failed = sum(work.phase is not Phase.DONE for work in state.works.values())
    return len(site.jobs), site.timeouts, failed, site.now / HOUR


def main():
    units, rates = campaign(10_000)
    random = Random(3)
    exact = {unit.id: PACKED.overhead + rates[unit.id.dataset] * unit.size for unit in units}
    noisy = {name: cost * random.lognormvariate(0, NOISE) for name, cost in exact.items()}
    bound = max(ceil(sum(exact.values()) / PACKED.target), ceil(len(units) / PACKED.max_units))
    jobs = len(pack(units, exact_costs(units, rates)))
    print(f"{len(units):,} files, {sum(noisy.values()) / HOUR:,.0f} CPU hours")
    print(f"Exact costs: {jobs} jobs, {jobs / bound - 1:.1%} above the lower bound of {bound}")

    packed = run(units, noisy, PACKED, probed_costs(rates, random))
    rows = {"packed, from probes": packed}
    # The chunks that a user would try: those that give the lower bound's number of jobs, and more.
    for size in (ceil(len(units) / bound), 10):
        chunks = replace(PACKED, tasks_per_job=size)
        rows[f"chunks of {size}"] = run(units, noisy, chunks, CostModel())
    print(f"{'':22}{'jobs':>6}{'lost to the limit':>19}{'files not made':>16}{'hours':>7}")
    for name, (count, lost, failed, hours) in rows.items():
        print(f"{name:22}{count:6}{lost:19}{failed:16}{hours:7.1f}")

    many, rates = campaign(100_000)
    costs, start = exact_costs(many, rates), time.process_time()
    groups = pack(many, costs)
    seconds = time.process_time() - start
    print(f"Packing {len(many):,} units into {len(groups):,} jobs: {seconds:.2f} s")


if __name__ == "__main__":
    main()
