"""A stand-in for the `crab` command and the service behind it. It uses no network.

    crab_stand_in.py FOLDER COMMAND ...

It follows what the sources of CRAB's client and server say, and proves nothing of the real service.
Each job's script really runs, in a folder with only the sandbox, and without the folders that
FOLDER/hidden.json names. These files in FOLDER/faults change what happens:

    lost_reply   the next submission makes two tasks
    slow_client  `submit` does not return while this exists, although its task is stored
    busy_server  tasks stay QUEUED while this exists
    no_slots     jobs stay idle while this exists
    lost_report  the next job to end leaves no report, so that CRAB retries it
    memory       a job is removed for its memory once it prints a line that starts with "greedy"
    dead_scheduler    the scheduler says ERROR, and shows every job as running
    lost_kill_reply   a kill is sent twice, and the client shows the refusal of the second
    outage       every command fails
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import time
import types
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

TOP = Path(sys.argv[1])
SITES = ("T2_CH_CERN", "T2_DE_DESY", "T2_US_MIT", "T3_CH_CERNBOX")
KEYS = {
    "General": "requestName workArea transferOutputs transferLogs",
    "JobType": "pluginName psetName scriptExe scriptArgs inputFiles numCores maxMemoryMB "
    "disableAutomaticOutputCollection allowUndistributedCMSSW maxJobRuntimeMin",
    "Data": "splitting unitsPerJob totalUnits publication outLFNDirBase",
    "Site": "storageSite whitelist blacklist",
}
RETRIED = (1, 137, 8001, 8020, 8021, 8022, 8028, 10034, 10040, 50115, 50513, 60307, 60311, 60403)


def fail(code, message):
    print(message)
    sys.exit(code)


def fault(name, once=False):
    path = TOP / "faults" / name
    try:
        path.unlink() if once else path.stat()
    except FileNotFoundError:
        return False
    return True


def write(path, value):
    part = path.with_name(f".{path.name}.{os.getpid()}")
    part.write_text(json.dumps(value))
    part.replace(path)


def read(path):
    return json.loads(path.read_text())


# The client


def load_config(path):
    sections = {name: types.SimpleNamespace() for name in KEYS}
    module = types.SimpleNamespace(config=lambda: types.SimpleNamespace(**sections))
    sys.modules.update({"CRABClient": module, "CRABClient.UserUtilities": module})
    if not re.fullmatch(r"[^.]+\.py", path.name):
        fail(192, "Configuration file name must end in .py, and have no other dot.")
    exec(path.read_text(), {})
    for name, section in sections.items():
        if unknown := vars(section).keys() - KEYS[name].split():
            fail(192, f"Invalid CRAB configuration: unknown parameters {unknown}")
    return {key: value for section in sections.values() for key, value in vars(section).items()}


def check_config(config):
    cores, pset = config.get("numCores", 1), Path(config["psetName"]).read_text()
    by_the_client = {
        "requestName": len(config["requestName"]) <= 100,
        "publication": config.get("publication", True) <= config.get("transferOutputs", True),
        "pluginName": (config["pluginName"], config["splitting"]) == ("PrivateMC", "EventBased"),
        "psetName": "EmptySource" in pset,
        "numberOfThreads": f"numberOfThreads=cms.untracked.uint32({cores})" in pset,
        "numCores": cores in (1, 2, 4, 8),
        "maxMemoryMB": config.get("maxMemoryMB", 2000) <= max(3000, 2500 * cores),
    }
    by_the_server = {
        "requestName": re.fullmatch(r"[A-Za-z0-9_-]+", config["requestName"]),
        "scriptExe": re.fullmatch(r"[A-Za-z0-9._-]+", config["scriptExe"]),
        "scriptArgs": all(re.fullmatch(r"\w+=\S+", one) for one in config.get("scriptArgs", [])),
        "maxJobRuntimeMin": isinstance(config.get("maxJobRuntimeMin", 1250), int),
        "storageSite": config.get("storageSite"),
    }
    for code, words, checks in (
        (192, "Invalid CRAB configuration", by_the_client),
        (200, "HTTP code/reason = 400/Bad Request. Invalid input parameter", by_the_server),
    ):
        if wrong := [key for key, is_right in checks.items() if not is_right]:
            fail(code, f"{words}: {wrong[0]}")


def submit(options):
    config = load_config(Path(options.c))
    check_config(config)
    project = Path(config["workArea"], f"crab_{config['requestName']}")
    if project.exists():
        fail(190, f"Working area '{project}' already exists")
    project.mkdir(parents=True)
    for second in range(1 + fault("lost_reply", once=True)):
        stamp = time.strftime("%y%m%d_%H%M%S", time.gmtime(time.time() + second))
        name = f"{stamp}:user_crab_{config['requestName']}"
        task = TOP / "incoming" / name
        (task / "jobs").mkdir(parents=True)
        with tarfile.open(task / "sandbox.tar", "w", dereference=True) as sandbox:
            for path in (config["scriptExe"], *config.get("inputFiles", [])):
                sandbox.add(path, Path(path).name, filter=lambda m: None if ".git" in m.name else m)
        write(task / "config.json", config)
        write(task / "server.json", ["NEW on command SUBMIT", ""])
        task = task.rename(TOP / "tasks" / name)
        with (task / "server.log").open("w") as log:
            command = [sys.executable, "-IS", __file__, TOP, "serve", "--task", name]
            server = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", process_group=0)
        write(task / "pid.json", server.pid)
    while fault("slow_client"):
        time.sleep(0.05)
    (project / ".requestcache").write_text(name)
    print(f"Success: Your task has been delivered to the prod CRAB3 server.\nTask name: {name}")


def task_of(options):
    cache = Path(options.d, ".requestcache")
    if not cache.exists():
        fail(189, f"Cannot find .requestcache file in CRAB project directory {options.d}")
    return TOP / "tasks" / cache.read_text()


def status(options):
    task = task_of(options)
    state, warning = read(task / "server.json")
    print(f"Task name:\t\t\t{task.name}\nStatus on the CRAB server:\t{state}")
    if warning:
        print(f"\x1b[91mWarning\x1b[0m:\t\t\t{warning}")
    jobs = {path.stem: read(path) for path in task.glob("jobs/[0-9]*.json")}
    if not (task / "bootstrapped").exists():
        print("Waiting for the Grid scheduler to report back the status of your task")
        return
    states = {job["State"] for job in jobs.values()}
    over = "FAILED" if states <= {"finished", "failed"} else "SUBMITTED"
    if fault("dead_scheduler"):
        jobs, over = {number: {"State": "running"} for number in jobs}, "ERROR"
    print(f"Status on the scheduler:\t{'COMPLETED' if states == {'finished'} else over}")
    print(json.dumps(jobs) if options.json else "", f"Log file is {options.d}/crab.log", sep="\n")


def tasks(options):
    print("NAME\t\t\tSTATUS")
    for task in sorted((TOP / "tasks").iterdir(), reverse=True):
        print(f"{task.name}\n\t\t\t{read(task / 'server.json')[0].split()[0]}\n{'-' * 80}")


def remake(options):
    project = Path(options.task.partition("_crab_")[2].join(("crab_", "")))
    if not project.exists():
        project.mkdir()
        (project / ".requestcache").write_text(options.task)


def kill(options):
    task = task_of(options)
    if read(task / "server.json")[0] not in ("SUBMITTED", "KILLED"):
        fail(200, "HTTP code/reason = 400/Bad Request. You cannot kill a task in this state")
    write(task / "server.json", ["NEW on command KILL", ""])
    (task / "kill").touch()
    if fault("lost_kill_reply"):
        fail(200, "HTTP code/reason = 400/Bad Request. You cannot kill a task in this state")
    print("Kill request successfully sent")


def getlog(options):
    results = Path(options.d, "results")
    results.mkdir(exist_ok=True)
    for number in options.jobids.split(","):
        for path in task_of(options).glob(f"jobs/job_out.{number}.*.txt"):
            shutil.copy(path, results)
    print("All files successfully retrieved")


# The server, the scheduler and the workers


def serve(options):
    task = TOP / "tasks" / options.task
    config = read(task / "config.json")
    write(task / "server.json", ["QUEUED on command SUBMIT", ""])
    while fault("busy_server"):
        time.sleep(0.05)
    for name in (config["storageSite"], *config.get("whitelist", []), *config.get("blacklist", [])):
        if not any(fnmatchcase(site, name) for site in SITES):
            return write(task / "server.json", ["SUBMITREFUSED", f"{name} is not a known site."])
    if config["totalUnits"] > 10_000:
        return write(task / "server.json", ["SUBMITREFUSED", "The task has too many jobs."])
    write(task / "server.json", ["SUBMITTED", ""])
    numbers = range(1, config["totalUnits"] // config["unitsPerJob"] + 1)
    for number in numbers:
        write(task / f"jobs/{number}.json", {"State": "idle"})
    time.sleep(0.3)
    (task / "bootstrapped").touch()
    with ThreadPoolExecutor(2) as slots:
        list(slots.map(lambda number: schedule(task, config, number), numbers))
    while not (task / "kill").exists():
        time.sleep(0.2)
    # The jobs' states stay as they were.
    return write(task / "server.json", ["KILLED", ""])


def schedule(task, config, number):
    record = task / f"jobs/{number}.json"
    for retry in range(4):
        while fault("no_slots") and not (task / "kill").exists():
            time.sleep(0.05)
        if (task / "kill").exists():
            return
        write(record, {"State": "running", "Retries": retry})
        if (code := run_job(task, config, number, retry)) is None:
            return
        again = code in RETRIED and retry < 3
        state = "cooloff" if again else "failed" if code else "finished"
        error = [code, "Error" if code else "OK", {}]
        write(record, {"State": state, "Retries": retry, "Error": error, "EndTimes": [time.time()]})
        if not again:
            return
        time.sleep(1)


def run_job(task, config, number, retry):
    """Returns the code that CRAB reports, or None if the task was killed."""
    top = TOP / f"worker_{os.getpid()}_{number}_{retry}"
    top.mkdir()
    subprocess.run(["tar", "-xf", task / "sandbox.tar", "-C", top], check=True)
    cmssw = TOP / "cmssw" / os.environ["SCRAM_ARCH"]
    environment = {
        "PATH": f"{cmssw}/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": f"{cmssw}/lib",
        "SCRAM_ARCH": os.environ["SCRAM_ARCH"],
        "BEARER_TOKEN_FILE": str(TOP / "token"),
        "CRAB_Id": str(number),
        "CRAB_Retry": str(retry),
        "CRAB_Reqname": task.name,
    }
    command = [f"./{config['scriptExe']}", str(number), *config.get("scriptArgs", [])]
    if hidden := read(TOP / "hidden.json"):
        folders = (shlex.quote(name) for name in hidden)
        mounts = "".join(f"[ ! -d {f} ] || mount -t tmpfs -o ro none {f}\n" for f in folders)
        command = ["unshare", "-rm", "sh", "-ec", f'{mounts}exec "$@"', "-", *command]
    output, code = task / f"output_{number}_{retry}", 0
    with output.open("w") as file:
        job = subprocess.Popen(
            command, cwd=top, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    while job.poll() is None:
        time.sleep(0.05)
        greedy = fault("memory") and b"\ngreedy" in output.read_bytes()
        if greedy or (task / "kill").exists():
            kill_session(job.pid)
            job.wait()
            code = 50660 if greedy else None
    lines = output.read_bytes().splitlines(keepends=True)
    kept = b"".join(b"== CMSSW: " + line for line in lines)
    (task / f"jobs/job_out.{number}.{retry}.txt").write_bytes(b"==== CRAB job ====\n" + kept)
    if code == 0:
        code = reported_code(top / "FrameworkJobReport.xml", job.returncode, kept)
    shutil.rmtree(top, ignore_errors=True)
    return code


def kill_session(leader):
    """Kills a job that this process started, with the process groups that it has made."""
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getsid(int(entry)) == leader:
                os.kill(int(entry), signal.SIGKILL)
        except ProcessLookupError:
            pass


def reported_code(report, exit_code, output):
    if not report.exists() or fault("lost_report", once=True):
        return 50115
    if (error := ElementTree.parse(report).find("FrameworkError")) is not None:
        return int(error.attrib["ExitStatus"])
    try:
        output.decode()
    except UnicodeDecodeError:
        return 10040
    return 5 if exit_code else 0


def main():
    commands = {f.__name__: f for f in (submit, status, tasks, remake, kill, getlog, serve)}
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=commands)
    for name in ("-c", "-d", "--proxy", "--task", "--days", "--jobids"):
        parser.add_argument(name)
    for name in ("--json", "--short"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args(sys.argv[2:])
    if options.command != "serve":
        if "CMSSW_VERSION" not in os.environ:
            return
        with (TOP / "calls").open("a") as calls:
            print(options.command, file=calls)
        if not options.proxy:
            fail(194, "Enter GRID pass phrase for this identity:")
        if " " in os.getcwd() + (options.d or "") + options.proxy:
            fail(1, "sh: a path was split at a space")
        if fault("outage"):
            fail(200, "Error contacting the server.")
    commands[options.command](options)


main()
