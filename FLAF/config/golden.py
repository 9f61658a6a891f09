"""Golden JSON: the certified luminosity sections of each run."""

import json
from pathlib import Path

from FLAF.config.binning import merged_ranges
from FLAF.errors import ConfigError

MAX_BYTES = 16 * 2**20
_LARGEST = 2**32 - 1  # run and luminosityBlock are 32-bit in NanoAOD
_FORM = 'A golden JSON looks like {"355100": [[1, 40], [45, 90]]}.'


class _JsonObject(list[tuple[str, object]]):
    """A JSON object with its repeated keys kept."""


def read_golden_json(path: Path | str) -> dict[int, tuple[tuple[int, int], ...]]:
    """Return each run's sorted, disjoint (first, last) ranges, both ends included, by run."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot read this golden JSON: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path}: over {MAX_BYTES // 2**20} MB, too large for a golden JSON.")
    try:
        members = json.loads(content, object_pairs_hook=_JsonObject)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid JSON: {error}. {_FORM}") from None
    if not isinstance(members, _JsonObject):
        raise ConfigError(f"{path}: expected a mapping of runs to ranges. {_FORM}")
    runs: dict[int, tuple[tuple[int, int], ...]] = {}
    for key, ranges in members:
        run = _count(key)
        if run is None:
            raise ConfigError(f"{path}: {key[:40]!r} is not a run number. {_FORM}")
        if run in runs:
            raise ConfigError(f"{path}: run {run} is there twice. Join its two lists.")
        runs[run] = _merged(ranges, f"{path}: run {run}")
    if not any(runs.values()):
        raise ConfigError(
            f"{path}: certifies nothing, so all data would be dropped. "
            "To use data without certification, set 'lumiFile: none'."
        )
    return dict(sorted(runs.items()))


def _count(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return int(number) if number.is_integer() and 0 <= number <= _LARGEST else None


def _merged(ranges: object, where: str) -> tuple[tuple[int, int], ...]:
    if type(ranges) is not list:
        raise ConfigError(f"{where}: expected a list of [first, last] ranges. {_FORM}")
    pairs = []
    for pair in ranges:
        first, last = map(_count, pair) if type(pair) is list and len(pair) == 2 else (None, None)
        if first is None or last is None or first > last:
            raise ConfigError(f"{where}: {str(pair)[:60]} is not a [first, last] range. {_FORM}")
        pairs.append((first, last + 1))
    return tuple((int(first), int(end) - 1) for first, end in merged_ranges(pairs))
