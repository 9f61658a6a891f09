"""Drops a dataset's duplicate files, and gives each file a key: a unique, safe short name."""

import re
from collections import Counter
from collections.abc import Sequence

from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.storage.catalogue.identity import UNREAD, checksum_in
from FLAF.engine.storage.catalogue.records import InputFile, ListedFile

_UNSAFE = re.compile(r"^[.-]|[^A-Za-z0-9_.+-]")


def with_keys(found: Sequence[ListedFile]) -> list[InputFile]:
    """Return each file once, sorted by key. The order of `found` only orders the replicas."""
    files = _without_copies_of_checksummed(_distinct(found))
    stems = [_stem(file.name) for file in files]
    # Some file systems do not tell upper from lower case.
    counts = Counter(map(str.lower, stems))
    clashes: dict[str, list[int]] = {}
    if len(counts) < len(stems):
        for index, stem in enumerate(stems):
            if counts[stem.lower()] > 1:
                clashes.setdefault(stem.lower(), []).append(index)
    for indices in clashes.values():
        tails = _unique_tails([files[index].name for index in indices])
        for index, tail in zip(indices, tails, strict=True):
            stems[index] += f"_{digest_text(tail)[:10]}"
    return sorted([InputFile(key, *file[:5]) for key, file in zip(stems, files, strict=True)])


def _distinct(found: Sequence[ListedFile]) -> list[ListedFile]:
    """Merge files that share a name, an inode, or both the content and the base name."""
    names = {file.name for file in found}
    if len(found) == len(names) == len({file.identity for file in found}):
        return list(found)
    files: list[ListedFile] = []
    index_of: dict[object, int] = {}
    for file in sorted(found, key=lambda file: file.name):
        name, identity = file.name, file.identity
        content = file.replicas if identity == UNREAD else identity + name[name.rfind("/") + 1 :]
        index = len(files)
        for mark in (name, content, file.inode or name):
            index = min(index, index_of.setdefault(mark, index))
        if index == len(files):
            files.append(file)
        else:
            index_of[name] = index_of[content] = index
            replicas = tuple(dict.fromkeys(files[index].replicas + file.replicas))
            files[index] = files[index]._replace(replicas=replicas)
    return files


def _without_copies_of_checksummed(files: list[ListedFile]) -> list[ListedFile]:
    """Drop each file that has no checksum, but the name and size of one that has: it is a copy."""
    originals = {_name_and_size(file) for file in files if checksum_in(file.identity)}
    if not originals:
        return files
    return [f for f in files if checksum_in(f.identity) or _name_and_size(f) not in originals]


def _name_and_size(file: ListedFile) -> tuple[str, int]:
    return file.name.rpartition("/")[2], file.size


def _stem(name: str) -> str:
    return _UNSAFE.sub("_", name[name.rfind("/") + 1 :].removesuffix(".root")[:100]) or "_"


def _unique_tails(names: Sequence[str]) -> list[str]:
    """Return the shortest unique ending of each name, with at least one folder."""
    parts = [name.split("/") for name in names]
    tails: dict[int, str] = {}
    depth = 2
    while len(tails) < len(names):
        ends = ["/".join(path[-depth:]) for path in parts]
        counts = Counter(ends)
        tails = {index: end for index, end in enumerate(ends) if counts[end] == 1} | tails
        depth += 1
    return [tails[index] for index in range(len(names))]
