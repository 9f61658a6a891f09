"""Sets of luminosity sections, held as a golden JSON holds them: inclusive ranges per run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

Ranges = tuple[tuple[int, int], ...]
LumiRanges = dict[int, Ranges]


def union(sets: Iterable[Mapping[int, Sequence[tuple[int, int]]]]) -> LumiRanges:
    """Return the sections in any of the sets, as sorted ranges that neither touch nor overlap."""
    by_run: dict[int, list[tuple[int, int]]] = {}
    for ranges in sets:
        for run, spans in ranges.items():
            by_run.setdefault(run, []).extend(spans)
    return {run: _joined(spans) for run, spans in sorted(by_run.items()) if spans}


def from_sections(sections: Iterable[tuple[int, int]]) -> LumiRanges:
    """Return the set of these (run, section) pairs."""
    return union({run: ((section, section),)} for run, section in sections)


def difference(whole: LumiRanges, part: LumiRanges) -> LumiRanges:
    """Return the sections of `whole` that are not in `part`."""
    holes = union([part])
    return union(
        {run: list(_without(span, holes.get(run, ())))}
        for run, spans in whole.items()
        for span in spans
    )


def intersection(first: LumiRanges, second: LumiRanges) -> LumiRanges:
    """Return the sections that both sets have."""
    common = {run: spans for run, spans in first.items() if run in second}
    return difference(common, difference(common, second))


def size(ranges: LumiRanges) -> int:
    return sum(last - first + 1 for spans in union([ranges]).values() for first, last in spans)


def to_json(ranges: LumiRanges) -> dict[str, list[list[int]]]:
    """Return the set in the form of a golden JSON, which brilcalc takes."""
    return {str(run): [list(span) for span in spans] for run, spans in ranges.items()}


def from_json(stored: Mapping[str, Sequence[Sequence[int]]]) -> LumiRanges:
    """Return the set that a parsed golden JSON holds."""
    return {int(run): tuple((a, b) for a, b in spans) for run, spans in stored.items()}


def _joined(spans: Iterable[tuple[int, int]]) -> Ranges:
    joined: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return tuple(joined)


def _without(span: tuple[int, int], holes: Ranges) -> Iterator[tuple[int, int]]:
    first, last = span
    for start, end in holes:
        if end < first or start > last:
            continue
        if start > first:
            yield first, start - 1
        first = end + 1
    if first <= last:
        yield first, last
