"""From a dataset's entries to its input files."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from FLAF.engine.storage.catalogue.identity import UNREAD
from FLAF.engine.storage.catalogue.keys import keyed
from FLAF.engine.storage.catalogue.memory import Memory, load_memory, save_memory
from FLAF.engine.storage.catalogue.on_disk import look_at
from FLAF.engine.storage.catalogue.on_servers import ask_rucio, ask_servers
from FLAF.engine.storage.catalogue.patterns import (
    Search,
    folder_search,
    glob_search,
    has_wildcard,
    matches_below,
)
from FLAF.engine.storage.catalogue.records import Found, InputFile, InputSource
from FLAF.engine.storage.locations import expand, is_local, join, resolve_roots
from FLAF.errors import FlafError, InputError


def discover(
    source: InputSource, *, analysis: Path, memory: Path, refresh: bool, save: bool, what: str
) -> list[InputFile]:
    """The dataset's files, sorted by key and each once. `what` names the dataset in messages.

    Local entries are looked at afresh. Other answers are kept in the file `memory` until
    `refresh`; it is written only if `save` and if it changed. A file that is named outright is
    returned even if it cannot be read, so that only its own unit fails.
    """
    try:
        before = load_memory(memory, refresh=refresh)
        run = _Discovery(source, analysis, before, refresh, save)
        files = run.files()
    except FlafError as error:
        raise type(error)(f"{what}: {error}") from None
    if save and run.after != before:
        save_memory(memory, run.after)
    return files


class _Discovery:
    def __init__(
        self, source: InputSource, analysis: Path, before: Memory, refresh: bool, save: bool
    ) -> None:
        self.source, self.analysis, self.refresh, self.save = source, analysis, refresh, save
        self.before, self.after = before, Memory()
        self.notes: dict[str, str] = {}
        for notes in () if refresh else before.local.values():
            self.notes |= notes
        self.found: list[Found] = []
        #: The identities of files that an unchanged entry no longer has, by name.
        self.missed: dict[str, str] = {}
        self.unmatched: list[str] = []
        #: Per entry, the replicas of each file that servers are still to be asked about.
        self.questions: dict[str, dict[str, tuple[str, ...]]] = {}

    def files(self) -> list[InputFile]:
        for label, searches in self._entries():
            self._search(label, searches)
        self._ask_servers()
        for name in self.source.das_names:
            kept = None if self.refresh else self.before.remote.get(name)
            if kept and not all(file.replicas or self._dropped(file.name) for file in kept):
                kept = None
            self.after.remote[name] = kept or ask_rucio(name)
            self.found += self.after.remote[name]
        self._refuse_vanished()
        if self.unmatched:
            raise InputError(f"no file matches {_some(self.unmatched)}. Check the path.")
        files = keyed(self.found)
        # Keys come first, so that dropping a file renames no other.
        if self.source.drop_files:
            files = self._without_dropped(files)
        if not files:
            raise InputError("it has no input files. Check files, dirName, nanoAOD and dropFiles.")
        if on_tape := [file.name for file in files if not file.replicas]:
            raise InputError(
                f"Rucio has no disk replica of {len(on_tape)} of its {len(files)} files, which "
                f"are on tape only or lost: {_some(on_tape)}. Ask for a copy on disk with a Rucio "
                "rule, and run again when it is there."
            )
        return files

    def _entries(self) -> Iterator[tuple[str, list[Search]]]:
        for mirrors in self.source.files:
            texts = [expand(mirror) for mirror in mirrors]
            yield " or ".join(texts), [self._file_search(text) for text in texts]
        for folder in self.source.directories:
            texts = [join(expand(mirror), folder.name) for mirror in folder.mirrors]
            label = f"'{folder.pattern}' in {' or '.join(texts)}"
            yield label, [folder_search(text, folder.pattern) for text in texts]

    def _file_search(self, text: str) -> Search:
        if has_wildcard(text) and not os.path.isfile(os.path.join(self.analysis, text)):
            return glob_search(text)
        return Search(text)

    def _search(self, label: str, searches: Sequence[Search]) -> None:
        starts = [search.start for search in searches]
        roots = resolve_roots(starts, self.analysis, refresh=self.refresh, save=self.save)
        if all(map(is_local, roots)):
            self._look_on_disk(label, self._replicas(label, searches, roots))
            return
        entry = json.dumps([label, *roots])
        kept = self.before.remote.get(entry)
        if kept and not self.refresh and all(file.identity != UNREAD for file in kept):
            self.after.remote[entry] = kept
            self.found += kept
        else:
            self.questions[entry] = self._replicas(label, searches, roots)

    def _replicas(
        self, label: str, searches: Sequence[Search], roots: Sequence[str]
    ) -> dict[str, tuple[str, ...]]:
        """The files of all mirrors together, because any one of them may be incomplete."""
        if not any(search.levels for search in searches):
            return {searches[0].start: tuple(roots)}
        if not all(search.levels for search in searches):
            raise InputError(f"of the mirrors {label}, either all or none must be patterns.")
        files: dict[str, tuple[str, ...]] = {}
        shown = "" if searches[0].start == "." else join(searches[0].start, "")
        for search, root in zip(searches, roots, strict=True):
            folder = join(root, "")
            for path in matches_below(root, search.levels):
                name = shown + path
                files[name] = (*files.get(name, ()), folder + path)
        if not files:
            self.unmatched.append(label)
        return files

    def _look_on_disk(self, label: str, files: dict[str, tuple[str, ...]]) -> None:
        notes = self.after.local[label] = {}
        for name, replicas in files.items():
            file, note = look_at(name, replicas, self.notes)
            self.found.append(file)
            if note:
                notes[name] = note
        if not self.refresh:
            known = self.before.local.get(label, {})
            self.missed |= {name: known[name].split()[0] for name in known.keys() - notes.keys()}

    def _ask_servers(self) -> None:
        if not self.questions:
            return
        asked = {name: urls for files in self.questions.values() for name, urls in files.items()}
        known = [file for files in self.before.remote.values() for file in files]
        answers = {file.name: file for file in ask_servers(asked, known)}
        self.found += answers.values()
        for entry, files in self.questions.items():
            self.after.remote[entry] = [answers[name] for name in files]

    def _refuse_vanished(self) -> None:
        if not self.missed:
            return
        # A file that turns up under a new name has only moved.
        moved = {file.identity for file in self.found if file.name not in self.notes}
        gone = [n for n, was in self.missed.items() if was not in moved and not self._dropped(n)]
        if gone:
            raise InputError(
                f"{len(gone)} of its input files vanished since the last run: {_some(gone)}. "
                "Put them back, or run with --refresh-inputs to go on with what is there now."
            )

    def _without_dropped(self, files: list[InputFile]) -> list[InputFile]:
        kept = [file for file in files if not self._dropped(file.name)]
        if len(kept) == len(files):
            return files
        # A file that is empty or cannot be read counts as one of average size.
        usual = fmean([file.size for file in files if file.size] or [1])
        share = 1 - sum(f.size or usual for f in kept) / sum(f.size or usual for f in files)
        if round(share, 9) > self.source.max_dropped_fraction:
            raise InputError(
                f"dropFiles leaves out {len(files) - len(kept)} of its {len(files)} files, "
                f"{share:.1%} of its size, and max_dropped_fraction allows "
                f"{self.source.max_dropped_fraction:.1%}. Narrow the patterns, or raise the limit."
            )
        return kept

    def _dropped(self, name: str) -> bool:
        return any(
            re.match(f"(?s:.*/)?{fnmatch.translate(pattern)}", name)
            for pattern in self.source.drop_files
        )


def _some(names: Sequence[str], shown: int = 10) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(sorted(names)[:shown]) + more
