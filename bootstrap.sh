#!/usr/bin/env bash
# bootstrap.sh JOB_ID: starts one batch job, as described by job.sh in the same folder.
# It keeps the log, enforces the runtime, fetches and checks bundles, and starts the worker.
# Until the environment is unpacked it has only bash and ordinary system tools.
set -uo pipefail
job_id=${1:?usage: bootstrap.sh JOB_ID}
here=$(cd "$(dirname "$0")" && pwd)

# FLAF/engine/backends/batch/script.py has the same numbers.
EXIT_BOOTSTRAP=61
EXIT_RUNTIME=62
EXIT_STOPPED=143

fail() {
  echo "FLAF bootstrap failed: $*" >&2
  exit "$EXIT_BOOTSTRAP"
}

have() { command -v "$1" > /dev/null; }

# job.sh sets the lower-case variables that are read below, exports the job's own, and
# defines `prepare`, which calls the functions below.
. "$here/job.sh" || fail "cannot read $here/job.sh."

# ---- Transfers. A place is a path or a URL.

web() {
  local url=${1/#dav/http} token= options=() server
  local proxy=${X509_USER_PROXY:-} authorities=${X509_CERT_DIR:-/etc/grid-security/certificates}
  [ -d "$authorities" ] || authorities=/cvmfs/grid.cern.ch/etc/grid-security/certificates
  for server in ${token_servers[@]+"${token_servers[@]}"}; do
    [[ $1 != "$server"/* ]] || token=${BEARER_TOKEN_FILE:-}
  done
  shift
  url=${url//%/%25} url=${url// /%20} url=${url//#/%23} url=${url//\?/%3F}
  if [[ $url == https:* ]]; then
    [ ! -r "$proxy" ] || options+=(--cert "$proxy" --key "$proxy")
    [ ! -d "$authorities" ] || options+=(--capath "$authorities")
  fi
  # The token goes through a pipe: a command line can be read by every user of the machine.
  { [ -z "$token" ] || printf 'header = "Authorization: Bearer %s"\n' "$(< "$token")"; } |
    curl --config - --silent --show-error --fail --location --globoff --connect-timeout 30 \
      --speed-limit 1000 --speed-time 120 ${options[@]+"${options[@]}"} "$@" --url "$url"
}

xrootd() {
  XRD_CONNECTIONWINDOW=15 XRD_CONNECTIONRETRY=1 XRD_REQUESTTIMEOUT=120 xrdcp --nopbar --force "$@"
}

download() { # PLACE FILE
  if [[ $1 == /* ]]; then cp -- "$1" "$2"
  elif [[ $1 != dav* && $1 != http* ]] && have xrdcp; then xrootd "$1" "$2"
  elif [[ $1 == dav* || $1 == http* ]] && have curl; then web "$1" --output "$2"
  elif have gfal-copy; then gfal-copy --force "$1" "file://$2" > /dev/null
  else
    echo "This machine has no xrdcp, curl or gfal-copy that can read $1." >&2
    return 1
  fi
}

make_web_folder() { # URL
  local status
  for _ in 1 2; do
    status=$(web "$1/" --request MKCOL --output /dev/null --write-out '%{http_code}' 2> /dev/null)
    [[ $status == 409 && $1 == *://*/*/* ]] || return 0
    make_web_folder "${1%/*}"
  done
}

upload() { # FILE URL
  if [[ $2 == dav* || $2 == http* ]] && have curl; then
    make_web_folder "${2%/*}"
    web "$2" --upload-file "$1" --output /dev/null
  elif [[ $2 != dav* && $2 != http* ]] && have xrdcp; then xrootd --path "$1" "$2"
  else gfal-copy --force --parent "file://$1" "$2" > /dev/null
  fi
}

# ---- What `prepare` calls.

fetch() { # FILE SHA256 SIZE MIRROR...
  local file=$1 sha256=$2 size=$3 place pause found problem
  shift 3
  for pause in 0 1 5 15; do
    sleep "$pause"
    for place in "$@"; do
      if ! download "$place" "$file"; then
        problem="cannot fetch $place; the line above says why."
      elif found=$(wc -c < "$file") && [ "$found" -ne "$size" ]; then
        problem="$place is damaged: $found bytes arrived instead of $size."
      elif found=$(sha256sum < "$file") && [ "${found%% *}" = "$sha256" ]; then
        return
      else
        problem="$place is damaged: its SHA-256 is not the one it was published with."
      fi
      echo "$problem" >&2
      rm -f -- "$file"
    done
    # Storage that is down may come back, but a file that is wrong twice stays so.
    [[ $pause == 0 || $problem == "cannot fetch"* ]] || break
  done
  fail "$problem"
}

unpack() { # FOLDER TOOL SHA256 SIZE MIRROR...
  local folder=$1 tool=$2 archive=$PWD/archive
  shift 2
  have "$tool" || fail "$3 needs $tool, which this machine lacks. Choose another compression."
  fetch "$archive" "$@"
  mkdir -p "$folder"
  # tar refuses members that lead out of the folder, and makes outward links last.
  "$tool" -dc < "$archive" | tar -x -f - --no-same-owner --no-same-permissions -C "$folder" ||
    fail "cannot unpack $3; the lines above say why. Free space in $PWD: $(df -Pk . | awk 'END { print $4 }') kB."
  rm -f -- "$archive"
  echo "Unpacked ${3##*/} after $SECONDS s."
}

use_bundles() { # ENVIRONMENT: its folder among the unpacked bundles
  local environment=$PWD/bundle/$1 base
  python=$environment/bin/python
  if [ -f "$environment/pyvenv.cfg" ]; then
    base=$(readlink -m "$python")
    [ -x "$base" ] || fail "the environment needs the interpreter $base, which this machine lacks."
    echo "home = ${base%/*}" >> "$environment/pyvenv.cfg"
  fi
  framework=$PWD/bundle/FLAF
  export ANALYSIS_PATH=$PWD/bundle FLAF_DATA=$PWD/data FLAF_NO_INSTALL=1 PYTHONNOUSERSITE=1
  export PATH=$environment/bin:$PATH
  unset FLAF_PATH PYTHONPATH PYTHONHOME
  mkdir -p "$FLAF_DATA"
}

# ---- The job itself, run under the time limit.

work() {
  local manifest=$here/manifest.pickle framework=${FLAF_PATH:-} found
  prepare
  [ -r "$framework/__init__.py" ] ||
    fail "cannot read FLAF in $framework. If workers do not share that disk, use --bundle."
  found=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') ||
    fail "cannot run $python. If workers do not share that disk, use --bundle."
  [ "$found" = "$python_version" ] ||
    fail "$python is Python $found here, and $python_version on the submit host."
  # Only the package goes on the module path, and not whatever lies beside it.
  mkdir framework && ln -s "$framework" framework/FLAF || fail "cannot write in $PWD."
  export PYTHONPATH=$PWD/framework${PYTHONPATH:+:$PYTHONPATH}
  exec "$python" -P -u -m "$worker" "$manifest"
}

if [ "${2:-}" = --work ]; then work; fi

# ---- The supervisor. Whatever happens to the work, its log reaches storage.

scratch=$(mktemp -d "${_CONDOR_SCRATCH_DIR:-${TMPDIR:-/tmp}}/flaf.XXXXXXXX") && cd "$scratch" ||
  fail "cannot make a scratch folder."
mkdir tmp home
export TMPDIR=$scratch/tmp
[ -w "${HOME:-}" ] || export HOME=$scratch/home
if [ -n "$token_file" ]; then
  [[ $token_file == /* ]] || token_file=$here/$token_file
  export BEARER_TOKEN_FILE=$token_file
fi

# A job that was evicted starts again under the same id, and adds to the same log.
log_name=${log_prefix}_$job_id.txt
log=${log_folders[0]}/$log_name
if [[ $log != /* ]]; then
  log=$scratch/log
  for folder in "${log_folders[@]}"; do
    download "$folder/$log_name" "$log" 2> /dev/null && break
    rm -f "$log"
  done
fi
mkfifo pipe
(trap '' TERM INT HUP && exec tee -a "$log" < pipe) &
copier=$!
exec 3>&1 > pipe 2>&1

echo "FLAF job $job_id started on $HOSTNAME at $(date -u +%FT%TZ), with a limit of $runtime s."
SECONDS=0
timeout --kill-after=10 "$runtime" bash "$here/${0##*/}" "$job_id" --work 3>&- &
child=$!
stopped=
trap 'stopped=1; kill -TERM "$child" 2> /dev/null' TERM INT HUP
wait "$child"
code=$?
if [ -n "$stopped" ]; then
  wait "$child"
  code=$EXIT_STOPPED
  echo "The batch system stopped the job after $SECONDS s."
elif [[ $code == 124 || $code == 137 ]] && [ "$SECONDS" -ge "$runtime" ]; then
  code=$EXIT_RUNTIME
  echo "The job reached its runtime limit of $runtime s."
fi
trap '' TERM INT HUP
# timeout leads a process group: nothing that the work left behind may go on writing.
kill -KILL -- "-$child" 2> /dev/null
echo "FLAF job ended with exit code $code."

exec >&3 2>&1
for _ in {1..100}; do
  kill -0 "$copier" 2> /dev/null || break
  sleep 0.05
done
if [ "$log" = "$scratch/log" ]; then
  for folder in "${log_folders[@]}"; do upload "$log" "$folder/$log_name" && break; done
fi
# HTCondor clears its own scratch folder, and need not keep the driver waiting for that.
[ -n "${_CONDOR_SCRATCH_DIR:-}" ] || { cd / && rm -rf "$scratch"; }
exit "$code"
