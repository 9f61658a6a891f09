"""Jobs of this production that its records have lost, as when `data/` was deleted or restored."""

from dataclasses import replace

from FLAF.engine.backends.batch.staging import Staging
from FLAF.engine.backends.htcondor.description import batch_name, scope
from FLAF.engine.backends.htcondor.schedd import Schedd
from FLAF.engine.core.jobs import Job
from FLAF.engine.records.history import read_history
from FLAF.engine.records.workspace import Workspace
from FLAF.errors import RunStopped


def refuse_to_double(workspace: Workspace, schedd: Schedd, job: Job) -> None:
    """Raises if the queue has such jobs of this job's step and era. Which units they hold is lost
    with the records, so they can be neither adopted nor told from the one about to be sent."""
    import classad2

    own = (
        f"FlafScope == {classad2.quote(scope(workspace))}"
        f" && JobBatchName =?= {classad2.quote(batch_name(job, workspace))}"
    )
    staging = Staging(workspace)
    ads = [
        ad
        for ad in schedd.alive(own)
        if not staging.folder(replace(job, token=ad["FlafToken"])).exists()
    ]
    # A submission that was given up may have arrived late. It cannot run.
    ended = read_history(workspace, job.step, job.era).jobs if ads else []
    known = {record.token for record in ended}
    if orphan_jobs := [ad for ad in ads if ad["FlafToken"] not in known]:
        clusters = " ".join(map(str, sorted({ad["ClusterId"] for ad in orphan_jobs})))
        name = "" if schedd.is_default else f" -name {schedd.name}"
        raise RunStopped(
            f"The queue has {len(orphan_jobs)} jobs of {job.step} {job.era} from this folder that "
            f"{workspace.data} has no record of. Was it deleted or restored? More would do their "
            f"work twice, so none was sent. Let them end, or run `condor_rm{name} {clusters}`."
        )
