#!/usr/bin/env bash
# mk_flaf_env.sh DIR: builds the locked development environment in DIR, unless it is up to date.
# FLAF_PYTHON picks the interpreter (3.11 or newer); batch jobs must be able to read it.
set -euo pipefail
target=${1:?usage: mk_flaf_env.sh DIR}
source_dir=$(cd "$(dirname "$0")/.." && pwd)
lock=$source_dir/requirements.lock

wanted=$({ echo "$source_dir"; cat "$lock" "$0"; } | cksum)
[ "$(cat "$target/.flaf-built" 2>/dev/null)" != "$wanted" ] || exit 0
if [ "${FLAF_NO_INSTALL:-0}" = 1 ]; then
  echo "The environment in $target is missing or out of date, and FLAF_NO_INSTALL=1." >&2
  exit 1
fi

# On AlmaLinux 9, and so on lxplus, python3 is 3.9 and the newer ones carry their version.
candidates=(python3 python3.12 python3.11 python3.13 python3.14)
[ -z "${FLAF_PYTHON:-}" ] || candidates=("$FLAF_PYTHON")
python=
for candidate in "${candidates[@]}"; do
  if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    python=$candidate
    break
  fi
done
if [ -z "$python" ]; then
  echo "FLAF needs Python 3.11 or newer with its venv module, and tried: ${candidates[*]}." >&2
  echo "Install one, or set FLAF_PYTHON to its path." >&2
  exit 1
fi

echo "Building the FLAF environment in $target with $(command -v "$python")" >&2
[ -x "$target/bin/pip" ] || "$python" -m venv "$target"
target=$(cd "$target" && pwd)
pip=("$target/bin/python" -m pip)

# uv installs ten times faster than pip, but does not read pip's settings.
"${pip[@]}" install --quiet --no-deps --no-compile "$(grep '^uv==' "$lock")"
index=$("${pip[@]}" config list | sed -n "s/.*\.index-url='\(.*\)'/\1/p" | sed -n 1p)
index=${UV_DEFAULT_INDEX:-${PIP_INDEX_URL:-$index}}
[ -z "$index" ] || export UV_DEFAULT_INDEX=$index
if [ -z "${UV_CACHE_DIR:-}" ]; then
  # A cache in the home folder would take a gigabyte of its quota for good.
  export UV_CACHE_DIR=$target/.download
  trap 'rm -rf "$UV_CACHE_DIR"' EXIT
fi
install() {
  "$target/bin/uv" pip install --quiet --python "$target/bin/python" --no-deps "$@" || {
    echo "Trying again with pip, which is slower." >&2
    "${pip[@]}" install --quiet --no-deps "$@"
  }
}
install -r "$lock"
install --no-build-isolation -e "$source_dir"

# Python compiles a module when it is first imported. Do that for the large libraries now, since
# parallel jobs would each do it, and with PYTHONDONTWRITEBYTECODE every time.
unset PYTHONDONTWRITEBYTECODE
"$target/bin/python" -I -c 'import awkward, correctionlib, hist, law, pydantic, rich.live, uproot, vector' &
first=$!
"$target/bin/python" -I -c 'import jinja2, matplotlib.figure, mplhep, scipy.optimize, scipy.stats'
wait "$first"
echo "$wanted" > "$target/.flaf-built"
