"""Answers as HTCondor's commands would, from a queue in the working folder: stub_pool COMMAND ...

No job runs. At each query the $ENDING oldest leave the queue, with placeholders for outputs.
"""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.scripts.placeholders import finish
from FLAF.engine.backends.batch.staging import MANIFEST, OUTPUT
from FLAF.engine.core.jobs import Outcome
from FLAF.engine.records.manifest import Manifest
from FLAF.engine.runner.joblog import write_outcome

RUNNING, COMPLETED = 2, 4


def submit(pool, description):
    lines = description.read_text().partition(" from (\n")[2].splitlines()[:-1]
    cluster = pool["clusters"] = pool["clusters"] + 1
    pool["staged"] = str(description.resolve().parents[1])
    pool["queue"] += [
        {"FlafToken": line.split(",")[0], "ClusterId": cluster, "ProcId": proc}
        | {"JobStatus": RUNNING, "EnteredCurrentStatus": int(time.time())}
        | {"ServerTime": int(time.time()), "CompletionDate": 0, "ExitBySignal": False}
        for proc, line in enumerate(lines)
    ]
    print(f"{cluster}.0 - {cluster}.{len(lines) - 1}")


def query(pool):
    ending = int(os.environ["ENDING"])
    ended, pool["queue"] = pool["queue"][:ending], pool["queue"][ending:]
    for ad in ended:
        folder = Path(pool["staged"], ad["FlafToken"])
        with (folder / OUTPUT).open("w") as log:
            for spec in Manifest.load(folder / MANIFEST).specs:
                finish(spec)
                write_outcome(log, spec.id, Outcome(time.time() - 60, 60.0))
            log.write("FLAF job ended with exit code 0.\n")
    done = {"JobStatus": COMPLETED, "ExitCode": 0, "CompletionDate": int(time.time())}
    pool["history"] = [ad | done for ad in ended]
    print(json.dumps(pool["queue"], indent=2))


def main(command, *arguments):
    file = Path(os.environ["ANALYSIS_PATH"], "data", "v", "pool.json")
    pool = json.loads(file.read_text()) if file.exists() else {"clusters": 0, "queue": []}
    if command == "condor_config_val":
        sys.exit(1)
    elif "-totals" in arguments:
        print("-- Schedd: stub : <127.0.0.1:0>")
    elif command == "condor_submit":
        submit(pool, Path(arguments[-1]))
    elif command == "condor_q":
        query(pool)
    elif command == "condor_history":
        print(json.dumps(pool["history"]))
    file.write_text(json.dumps(pool))


if __name__ == "__main__":
    main(*sys.argv[1:])
