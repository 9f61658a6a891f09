"""Finds a dataset's input files from its entries: paths, globs, folders and DAS names."""

import fnmatch
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from FLAF.engine.storage.catalogue import das
from FLAF.engine.storage.catalogue.identity import UNREAD, identify_local
from FLAF.engine.storage.catalogue.keys import with_keys
from FLAF.engine.storage.catalogue.on_servers import RemoteIdentifier, ServerStatus
from FLAF.engine.storage.catalogue.patterns import (
    FileSearch,
    folder_search,
    glob_search,
    has_wildcard,
    matches_below,
)
from FLAF.engine.storage.catalogue.records import (
    InputFile,
    InputSource,
    ListedFile,
    SavedSearch,
    load_search,
    save_search,
)
from FLAF.engine.storage.contract import split_url
from FLAF.engine.storage.locations import expand, is_local, join, resolve_roots
from FLAF.engine.storage.remote.server import AccessDenied
from FLAF.errors import FlafError, InputError, StorageUnavailable
from FLAF.text import some

#: A read-only command uses the saved answers if a dataset names more remote files than this.
_MAX_NAMED_FILES = 20
#: A saved answer that is confirmed gets a new date only this often, so most runs write nothing.
_RENEWAL_SECONDS = 3600

#: The endings of the message that tells the user why a saved list of files is used.
FROM_RUCIO = "--refresh-inputs asks Rucio again."
NOT_VALIDATED = "DBS did not answer, so invalid files may be among them."
NOT_ASKED = "A run asks their server again."
GONE = "They are gone from their server; --refresh-inputs goes on without them."


def discover(
    source: InputSource,
    *,
    analysis: Path,
    memory: Path,
    refresh: bool,
    save: bool,
    what: str,
    servers: ServerStatus | None = None,
) -> list[InputFile]:
    """Find a dataset's files. Folders on disks and on servers are listed every time.

    Args:
        source: Where the files are.
        analysis: The folder that relative paths start at.
        memory: The file that holds the last search, a `SavedSearch`. Its file lists are used again
            for DAS names, and for a server that is down.
        refresh: Use no saved file list.
        save: Whether the file `memory` may be written.
        what: Names the dataset in messages.
        servers: Shared by the datasets of one command. Each use of a saved list is noted in it.

    Returns:
        The files, sorted by key and each once. A file that is named without a pattern is returned
        even if it cannot be read, so that only its own unit fails.
    """
    try:
        before = load_search(memory, refresh=refresh)
        search = _Discovery(source, analysis, before, refresh, save, servers or ServerStatus())
        files = search.files()
    except FlafError as error:
        raise type(error)(f"{what}: {error}") from None
    for reason, asked in search.remembered.items():
        search.servers.remembered.setdefault(reason, {})[what] = asked
    if invalid := sorted({name for names in search.after.invalid.values() for name in names}):
        search.servers.invalid[what] = invalid
    if save and search.after != before:
        save_search(memory, search.after)
    return files


class _Discovery:
    """One search for a dataset's files. `before` is the last search, and `after` will be saved."""

    def __init__(
        self,
        source: InputSource,
        analysis: Path,
        before: SavedSearch,
        refresh: bool,
        save: bool,
        servers: ServerStatus,
    ) -> None:
        self.source, self.analysis, self.refresh, self.save = source, analysis, refresh, save
        self.servers = servers
        # Even a refresh needs these, to give each file the same kind of identity as before.
        known = {file.name: file.identity for files in before.remote.values() for file in files}
        before = SavedSearch() if refresh else before
        self.stamps = before.stamps or {}
        self.identifier = RemoteIdentifier(servers, known, self.stamps)
        if before.stamps is None and not save:
            # After an upgrade, `flaf status` must not wait for the checksum of every file.
            self.identifier.trusted_until = min(before.asked.values(), default=0)
        self.before, self.after = before, SavedSearch(stamps=self.identifier.stamps)
        #: The saved identity and stamp of each local file, by name.
        self.known_local: dict[str, str] = {}
        for of_entry in before.local.values():
            self.known_local |= of_entry
        self.found: list[ListedFile] = []
        #: The identities of files that an unchanged entry no longer has, by name.
        self.vanished: dict[str, str] = {}
        self.unmatched: list[str] = []
        #: Per entry (a path, glob or folder in the config), the files to identify on servers.
        self.to_ask: dict[str, dict[str, tuple[str, ...]]] = {}
        #: The entries in `to_ask` that name one file, without a pattern.
        self.named: list[str] = []
        #: For each reason to use a saved file list, the date of the oldest list that was used.
        self.remembered: dict[str, float] = {}

    def files(self) -> list[InputFile]:
        for label, searches in self._entries():
            self._search(label, searches)
        self._ask_servers()
        for name in self.source.das_names:
            self._look_up(name)
        self._refuse_vanished()
        if self.unmatched:
            raise InputError(f"no file matches {some(sorted(self.unmatched), 10)}. Check the path.")
        files = with_keys(self.found)
        # Keys come first, so that dropping a file renames no other.
        if self.source.drop_files:
            files = self._without_dropped(files)
        if not files:
            raise InputError("it has no input files. Check files, dirName, nanoAOD and dropFiles.")
        if on_tape := [file.name for file in files if not file.replicas]:
            raise InputError(
                f"Rucio has no disk replica of {len(on_tape)} of its {len(files)} files, which "
                f"are on tape only or lost: {some(sorted(on_tape), 10)}. Ask for a copy on disk "
                "with a Rucio rule, and run again when it is there. Data needs every valid file; "
                "of simulation, dropFiles may leave some out."
            )
        return files

    def _look_up(self, name: str) -> None:
        saved, invalid = self._saved(name), self.before.invalid.get(name)
        if not saved or not all(file.replicas or self._dropped(file.name) for file in saved):
            files, invalid = das.look_up(name)
            self._use_answer(name, files)
        elif invalid is not None or not self.save:
            self._use_saved(name, FROM_RUCIO)
        else:  # FLAF 0.1.0 did not ask DBS.
            try:
                if not self.servers.dbs_is_down:
                    saved, invalid = das.without_invalid(name, saved)
            except StorageUnavailable:
                self.servers.dbs_is_down = True
            self._use_saved(name, NOT_VALIDATED if self.servers.dbs_is_down else FROM_RUCIO, saved)
        if invalid is not None:
            self.after.invalid[name] = invalid

    def _entries(self) -> Iterator[tuple[str, list[FileSearch]]]:
        for mirrors in self.source.files:
            texts = [expand(mirror) for mirror in mirrors]
            yield " or ".join(texts), [self._file_search(text) for text in texts]
        for folder in self.source.directories:
            texts = [join(expand(mirror), folder.name) for mirror in folder.mirrors]
            label = f"'{folder.pattern}' in {' or '.join(texts)}"
            yield label, [folder_search(text, folder.pattern) for text in texts]

    def _file_search(self, text: str) -> FileSearch:
        if has_wildcard(text) and not os.path.isfile(os.path.join(self.analysis, text)):
            return glob_search(text)
        return FileSearch(text)

    def _search(self, label: str, searches: Sequence[FileSearch]) -> None:
        starts = [search.start for search in searches]
        roots = resolve_roots(starts, self.analysis, refresh=self.refresh, save=self.save)
        entry = "" if all(map(is_local, roots)) else json.dumps([label, *roots])
        try:
            files = self._replicas(label, searches, roots)
        except StorageUnavailable as error:
            self._use_saved_or_raise(entry, error)
            return
        if not files and not self._saved(entry):
            self.unmatched.append(label)
        if not entry:
            self._look_on_disk(label, files)
            return
        self.to_ask[entry] = files
        if not searches[0].levels:
            self.named.append(entry)

    def _replicas(
        self, label: str, searches: Sequence[FileSearch], roots: Sequence[str]
    ) -> dict[str, tuple[str, ...]]:
        """Map each matching file to its addresses. Lists all mirrors, as any may lack files."""
        if not any(search.levels for search in searches):
            return {searches[0].start: tuple(roots)}
        if not all(search.levels for search in searches):
            raise InputError(f"of the mirrors {label}, either all or none must be patterns.")
        files: dict[str, tuple[str, ...]] = {}
        shown = "" if searches[0].start == "." else join(searches[0].start, "")
        for search, root in zip(searches, roots, strict=True):
            folder = join(root, "")
            with self.servers.asking(root):
                paths = matches_below(root, search.levels, self.identifier.listed)
            for path in paths:
                name = shown + path
                files[name] = (*files.get(name, ()), folder + path)
        return files

    def _look_on_disk(self, label: str, files: dict[str, tuple[str, ...]]) -> None:
        stamped = self.after.local[label] = {}
        for name, replicas in files.items():
            file, text = identify_local(name, replicas, self.known_local)
            self.found.append(file)
            if text:
                stamped[name] = text
        known = self.before.local.get(label, {})
        self.vanished |= {name: known[name].split()[0] for name in known.keys() - stamped.keys()}

    def _ask_servers(self) -> None:
        if not self.save and len(self.named) > _MAX_NAMED_FILES:
            for entry in filter(self._saved, dict.fromkeys(self.named)):
                self._use_saved(entry, NOT_ASKED)
                del self.to_ask[entry]
        asked = {name: urls for files in self.to_ask.values() for name, urls in files.items()}
        answers = self.identifier.identify(asked)
        for entry, names in self.to_ask.items():
            replies = [answers[name] for name in names]
            files = [reply for reply in replies if isinstance(reply, ListedFile)]
            there = {file.name for file in files if file.identity != UNREAD}
            if failures := [reply for reply in replies if isinstance(reply, StorageUnavailable)]:
                self._use_saved_or_raise(entry, failures[0])
            elif not there and self._saved(entry):
                # Inputs are often deleted once their tuples are made, which stay right.
                self._use_saved(entry, GONE)
            else:
                self.vanished |= {
                    f.name: f.identity for f in self._saved(entry) if f.name not in there
                }
                self._use_answer(entry, files)

    def _saved(self, entry: str) -> list[ListedFile]:
        """Return the saved files of a remote entry, or none if any of them was unreadable then."""
        saved = self.before.remote.get(entry, [])
        return saved if all(file.identity != UNREAD for file in saved) else []

    def _use_answer(self, entry: str, files: list[ListedFile]) -> None:
        now, then = time.time(), self.before.asked.get(entry, 0)
        is_recent = now - then < _RENEWAL_SECONDS and files == self._saved(entry)
        self.after.asked[entry] = then if is_recent else now
        self.after.remote[entry] = files
        self.found += files

    def _use_saved(self, entry: str, reason: str, files: list[ListedFile] | None = None) -> None:
        asked = self.after.asked[entry] = self.before.asked[entry]
        self.remembered[reason] = min(asked, self.remembered.get(reason, asked))
        files = self.after.remote[entry] = self._saved(entry) if files is None else files
        self.identifier.stamps |= {
            f.name: self.stamps[f.name] for f in files if f.name in self.stamps
        }
        self.found += files

    def _use_saved_or_raise(self, entry: str, error: StorageUnavailable) -> None:
        """Use the saved files of a server that is down, since later steps read no input file."""
        if not self._saved(entry):
            raise error
        urls = (url for url in json.loads(entry)[1:] if not is_local(url))
        hosts = " or ".join(dict.fromkeys(split_url(url)[0] for url in urls))
        denied = "refuses access; check your proxy or token"
        fault = denied if isinstance(error, AccessDenied) else "did not answer"
        self._use_saved(entry, f"{hosts} {fault}.")

    def _refuse_vanished(self) -> None:
        if not self.vanished:
            return
        # A file that turns up under a new name has only moved.
        moved = {file.identity for file in self.found if file.name not in self.known_local}
        gone = [n for n, was in self.vanished.items() if was not in moved and not self._dropped(n)]
        if gone:
            raise InputError(
                f"{len(gone)} of its input files vanished since the last run: "
                f"{some(sorted(gone), 10)}. "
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
