#!/usr/bin/env bash
# An HTCondor pool on this machine's loopback, to try batch runs. Installs nothing system-wide.
#   condor_pool.sh install PREFIX        unpacks Debian 13's HTCondor (needs apt; runs on Debian 12)
#   condor_pool.sh start   PREFIX POOL   then:  source POOL/env.sh
#   condor_pool.sh stop    PREFIX POOL
# SLOTS is the number of one-core slots (8). HIDE lists folders, joined by ':', that no job can see.
# CONFIG holds further lines for the configuration.
# HTCondor refuses root's jobs, so as root the daemons, commands and jobs run as 'nobody', who must
# be able to write in the analysis folder.
set -euo pipefail
usage() { sed -n '2,8s/^# //p' "$0" >&2; exit 2; }
case ${1:-}:$# in install:2 | start:3 | stop:3) ;; *) usage ;; esac
cmd=$1
P=$(realpath -m "$2")
R=$P/root
AS=()
[ "$(id -u)" != 0 ] || AS=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
if [ "$cmd" != install ] && [ ! -x "$R/usr/sbin/condor_master" ]; then
  echo "There is no HTCondor in $P. Run: $0 install $P" >&2
  exit 1
fi

case $cmd in
install)
  mkdir -p "$P"/apt/{lists/partial,cache/archives/partial} "$R"; : > "$P/apt/status"
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > "$P/apt/sources.list"
  A=(-qq -o Dir::Etc::sourcelist="$P/apt/sources.list" -o Dir::Etc::sourceparts=- -o Dir::State="$P/apt"
     -o Dir::State::status="$P/apt/status" -o Dir::Cache="$P/apt/cache" -o Debug::NoLocking=1)
  apt-get "${A[@]}" update
  apt-get "${A[@]}" install -y --download-only --no-install-recommends condor patchelf
  for d in "$P"/apt/cache/archives/*.deb; do dpkg-deb -x "$d" "$R"; done
  LIB=$R/usr/lib/$(uname -m)-linux-gnu; LD=$(ls "$LIB"/ld-linux-*)
  for f in "$R"/usr/{bin,sbin}/condor_* "$R"/usr/libexec/condor/*; do
    [ -f "$f" ] && [ ! -L "$f" ] && [ "$(head -c4 "$f" | tr -d '\0')" = $'\x7fELF' ] || continue
    "$LD" --library-path "$LIB" "$R/usr/bin/patchelf" --set-interpreter "$LD" \
      --force-rpath --set-rpath "$LIB:$R/usr/lib:$R/usr/lib/condor:$LIB/condor" "$f" 2>/dev/null || true
  done
  rm -rf "$P/apt"; CONDOR_CONFIG=ONLY_ENV "$R/usr/bin/condor_version" ;;
start)
  D=$(realpath -m "$3")
  if [[ $P$D == *[!A-Za-z0-9_./+-]* ]]; then
    echo "PREFIX and POOL go into HTCondor's configuration: use paths without spaces or signs." >&2
    exit 1
  fi
  if [ ! -e "$D/condor_config" ] && [ -n "$(ls -A "$D" 2>/dev/null)" ]; then
    echo "$D holds other files. Name a new or empty folder for the pool." >&2
    exit 1
  fi
  mkdir -p "$D"/{log,spool,execute,lock,bin,tokens,tokens.d}
  port=$(python3 -c 'import socket;s=socket.socket();s.bind(("127.0.0.1",0));print(s.getsockname()[1])')
  cat > "$D/condor_config" <<CFG
RELEASE_DIR = $R/usr
LIBEXEC = $R/usr/libexec/condor
LOCAL_DIR = $D
LOG = $D/log
SPOOL = $D/spool
EXECUTE = $D/execute
LOCK = $D/lock
RUN = $D/lock
LOCAL_DISK_LOCK_DIR = $D/lock
SEC_PASSWORD_DIRECTORY = $D/tokens
USER_CONFIG_FILE =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
# loopback only, nothing reported anywhere, nothing tuned on the host
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
NETWORK_HOSTNAME = localhost
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:$port
USE_SHARED_PORT = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
CONDOR_VIEW_HOST =
FLOCK_TO =
MAIL = /bin/true
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
# (an empty FILETRANSFER_PLUGINS makes the starter segfault, and then no job ever matches)
FILETRANSFER_PLUGINS = $R/usr/libexec/condor/data_plugin
STARTD_DETECT_GPUS =
DOCKER =
JAVA =
SINGULARITY = /nonexistent
RUNBENCHMARKS = false
BENCHMARKS_JOBLIST =
SEC_DEFAULT_AUTHENTICATION = REQUIRED
# the 25.x Python bindings refuse FS against 23.9 daemons, so they use a token of this pool
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS, FS
TRUST_DOMAIN = localhost
# this build cannot make the request that delegates a proxy, so proxies are copied
DELEGATE_JOB_GSI_CREDENTIALS = false
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $D/tokens/POOL
SEC_TOKEN_DIRECTORY = $D/tokens.d
SEC_TOKEN_SYSTEM_DIRECTORY = $D/tokens.d
ALLOW_READ = */127.0.0.1
ALLOW_WRITE = */127.0.0.1
ALLOW_DAEMON = */127.0.0.1
ALLOW_NEGOTIATOR = */127.0.0.1
ALLOW_ADMINISTRATOR = */127.0.0.1
# slots and short intervals
NUM_CPUS = ${SLOTS:-8}
MEMORY = $(( ${SLOTS:-8} * 2048 ))
NUM_SLOTS_TYPE_1 = ${SLOTS:-8}
SLOT_TYPE_1 = cpus=1
SLOT_TYPE_1_PARTITIONABLE = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 0
UPDATE_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 1
${CONFIG:-}
CFG
  if [ -n "${HIDE:-}" ]; then
    IFS=: read -ra hidden <<< "$HIDE"
    {
      echo '#!/bin/bash'
      echo '[ "$1" = --inside ] || exec unshare -rm "$0" --inside "$@"'
      for folder in "${hidden[@]}"; do
        printf '[ ! -d %q ] || mount -t tmpfs -o ro none %q || exit\n' "$folder" "$folder"
      done
      echo 'shift; exec "$@"'
    } > "$D/bin/hide"
    chmod +x "$D/bin/hide"; echo "USER_JOB_WRAPPER = $D/bin/hide" >> "$D/condor_config"
  fi
  for t in submit q history rm hold release status transfer_data wait version config_val qedit \
    vacate_job suspend continue; do
    printf '#!/bin/sh\nexport CONDOR_CONFIG=%s\n[ "$(id -u)" = 0 ] && exec %s %s "$@"\nexec %s "$@"\n' \
      "$D/condor_config" "${AS[*]}" "$R/usr/bin/condor_$t" "$R/usr/bin/condor_$t" > "$D/bin/condor_$t"
    chmod +x "$D/bin/condor_$t"
  done
  printf 'export CONDOR_CONFIG=%s PATH=%s:$PATH\n' "$D/condor_config" "$D/bin" > "$D/env.sh"
  [ ${#AS[@]} = 0 ] || chown -R nobody:nogroup "$D"
  (cd "$D"; env -i PATH=/usr/bin:/bin CONDOR_CONFIG="$D/condor_config" "${AS[@]}" \
     "$R/usr/sbin/condor_master" -pidfile "$D/lock/master.pid" </dev/null >"$D/log/master.out" 2>&1)
  for _ in $(seq 200); do
    [ "$("$D/bin/condor_status" -af Name 2>/dev/null | wc -l)" -ge "${SLOTS:-8}" ] &&
      "$D/bin/condor_q" >/dev/null 2>&1 && {
        CONDOR_CONFIG="$D/condor_config" "${AS[@]}" sh -c 'umask 077; "$0" -identity "$(id -un)@localhost" > "$1"' \
          "$R/usr/bin/condor_token_create" "$D/tokens.d/user"
        exit 0; }
    sleep 0.2
  done; echo "pool did not come up, see $D/log" >&2; exit 1 ;;
stop)
  D=$(realpath "$3"); pid=$(cat "$D/lock/master.pid")
  [ "$(readlink "/proc/$pid/exe")" = "$R/usr/sbin/condor_master" ] || { echo "not running"; exit 0; }
  kill -QUIT "$pid"    # fast shutdown: the master ends its daemons and their jobs
  for _ in $(seq 300); do [ -e "/proc/$pid/exe" ] || exit 0; sleep 0.1; done; exit 1 ;;
esac
