"""One random production per seed. For many:  python -m tests.simulation.seeds 10000 [CORES]

Odd seeds run on a site that has groups of jobs.
"""

import sys
from collections import Counter
from dataclasses import fields, replace
from multiprocessing import Pool
from random import Random

from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId, closure
from FLAF.engine.core.machine.state import Phase
from FLAF.engine.core.policy import StepPolicy, Timeouts
from tests.simulation.driver import BACKEND, Disk, Driver, Killed
from tests.simulation.groups import GroupedSite
from tests.simulation.site import Faults, Site

WORST = Faults(
    crash=0.05,
    lost_reply=0.3,
    refusal=0.2,
    failed_query=0.3,
    failed_cancel=0.5,
    eviction=0.3,
    hold=0.2,
    death=0.2,
    silent_exit=0.1,
    lost_log=0.5,
    outage=0.01,
    lag=Timeouts.output_grace - 1,
    late_delivery=Timeouts.submit_grace - 1,
    no_match=0.05,
    status_delay=420,
    own_retry=0.7,
    twin=0.3,
    late_refusal=0.1,
)


def unit(step, era, dataset, key, needs=(), revision=1, size=1.0, guess=100.0):
    output = Place(("/store",), f"{step}/{era}/{dataset}/{key}.root")
    recipe = Recipe("", revision, guess=guess)
    name = UnitId(step, era, dataset, str(key))
    return Unit(name, recipe, (output,), needs, identity=str(name), size=size)


def production(shape, revisions):
    """Files, merged per dataset, then summed per era. `shape` is files by era and dataset."""
    targets = []
    for era, datasets in shape.items():
        merged = []
        for name, count in datasets.items():
            revision = revisions.get((era, name), 1)
            files = [unit("tuple", era, name, n, revision=revision) for n in range(count)]
            merged.append(unit("merge", era, name, 0, files))
        targets.append(unit("sum", era, "", 0, merged))
    return targets


def simulate(seed, *, faults=None, kill_after=None):
    """Runs drivers until one sees the production through. Raises if a promise was broken."""
    random = Random(seed)
    shape = {
        era: {name: random.randint(1, 5) for name in "xyz"[: random.randint(1, 3)]}
        for era in "AB"[: random.randint(1, 2)]
    }
    if faults is None:
        calm = {f.name: 0.0 for f in fields(Faults) if random.random() < 0.4}
        faults = replace(WORST, **calm)
    names = list(closure(production(shape, {})))
    seconds = {name: random.uniform(10, 400) for name in names}
    broken = {name for name in names if random.random() < 0.02}
    kind = GroupedSite if seed % 2 else Site
    site, disk = kind(random, faults, seconds, broken), Disk()
    if kind is Site:
        site.max_submission, site.max_queued = (random.choice([2, 5, 10**9]) for _ in range(2))
    usual = StepPolicy(
        BACKEND,
        batch=True,
        tasks_per_job=random.choice([None, None, 1, 3]),
        target=random.choice([300, 1500]),
        fill_wait=random.choice([0, 300]),
        retries=random.choice([0, 3, 10]),
    )
    if not usual.tasks_per_job:
        usual = replace(usual, max_runtime=random.choice([None, 300]))
    else:
        usual = replace(usual, max_runtime=2000)
    cap, revisions = random.choice([1, 3, 100]), {}

    while True:
        assert disk.drivers < 2000, "the production does not end"
        if disk.drivers == 300:
            # The last driver must outlive the jobs of all broken units, one after the other.
            faults = site.faults = replace(faults, crash=0.0)
        if faults.crash and disk.drivers < 5 and random.random() < 0.2:
            era = random.choice(list(shape))
            revisions[era, random.choice(list(shape[era]))] = disk.drivers + 2  # the user edits
        if faults.crash and disk.drivers < 10 and random.random() < 0.2:
            disk.settings = f"edit {disk.drivers}"
        targets = production(shape, revisions)
        policy = replace(usual, poll=not (faults.crash and random.random() < 0.2))
        try:
            driver = Driver(site, disk, targets, lambda *_, p=policy: p, cap, kill_after=kill_after)
            state = driver.run()
        except Killed:
            site.advance(random.choice([0, 1, 50, 1000]))
            continue
        if "--ignore-submission" in state.stopped:
            _forget_ended_jobs(site, disk)
        unlucky = any(
            w.phase is Phase.FAILED and w.unit.id not in broken for w in state.works.values()
        )
        if policy.poll and not state.stopped and not unlucky:
            break
        site.advance(random.uniform(0, 300))

    for each in closure(targets).values():
        possible = broken.isdisjoint(closure([each]))
        made = site.successes[each.id, each.fingerprint]
        assert made == possible, f"{each.id} succeeded {made} times"
    # No driver waits for the second copy of a job whose work it found done, but it stays on record.
    recorded = {job.token for jobs in disk.job_files.values() for job in jobs}
    for job in site.live.values():
        assert len(site.copies(job.token)) == 2 and job.token in recorded, "a job was left behind"
    return site, disk


def _forget_ended_jobs(site, disk):
    for stage, jobs in disk.job_files.items():
        disk.job_files[stage] = [
            job for job in jobs if job.ended_at is None or site.now - job.ended_at < WORST.lag
        ]


def _counted(seed):
    try:
        site, disk = simulate(seed)
    except AssertionError as error:
        print(f"seed {seed}: {error}", flush=True)
        return Counter(failures=1)
    counts = Counter(seeds=1, drivers=disk.drivers, jobs=len(site.jobs), actions=disk.actions)
    if site.groups_jobs:
        counts.update(groups=len(site.groups), twins=len(site.twins), retries=site.own_retries)
    return counts


if __name__ == "__main__":
    with Pool(int(sys.argv[2]) if sys.argv[2:] else None) as pool:
        total = sum(pool.imap_unordered(_counted, range(int(sys.argv[1])), 50), Counter())
    if total["failures"]:
        sys.exit(f"{total['failures']} seeds broke an invariant.")
    print("Every invariant held:", ", ".join(f"{n:,} {what}" for what, n in total.items()))
