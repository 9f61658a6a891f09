"""Runs law in this process for some polls, and reports each: watched_driver POLLS ARGUMENTS...

A poll reaches from one queue query to the next, with the submission and the idle time in between.
"""

import json
import os
import sys
import time
from collections import Counter

import law.cli

from FLAF.engine.runner.shell import Shell


def main(polls, *arguments):
    store, counts, marks = os.path.join(os.getcwd(), "output"), Counter(), []
    query, stat = Shell._query, os.stat

    def audit(event, details):
        if event == "subprocess.Popen":
            counts[details[0]] += 1
        elif event in ("open", "os.scandir", "os.listdir") and str(details[0]).startswith(store):
            counts["storage calls"] += 1

    def counted_stat(path, **options):
        counts["storage calls"] += str(path).startswith(store)
        return stat(path, **options)

    def marked_query(shell, action):
        if action.backend == "htcondor":
            marks.append({"cpu": time.process_time(), "jobs": len(action.jobs), "counts": +counts})
            counts.clear()
        if len(marks) > int(polls):
            print(json.dumps(marks), flush=True)
            os._exit(0)
        return query(shell, action)

    sys.addaudithook(audit)
    os.stat, Shell._query = counted_stat, marked_query
    sys.argv = ["law", *arguments]
    law.cli.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
