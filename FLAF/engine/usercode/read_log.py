"""Records the files, variables and packages that the analyst's code reads, for the fingerprint.

A fingerprint is needed before a unit runs, but its reads are known only afterwards. So a worker
stores each read with its state, such as a file's hash, in a folder beside the outputs. A read is
added to the fingerprint only while its state differs from the stored one. Thus finding a new read
redoes nothing, and a changed one makes the step and all later steps stale.

Records are only ever added. If two of them disagree, the read always counts as changed.
"""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.graph import Place, Reads, Recipe
from FLAF.engine.records.manifest import READS, SubmitHost
from FLAF.engine.records.workspace import Workspace, decoded, encode
from FLAF.engine.storage.digests import DigestCache
from FLAF.engine.storage.local import write_atomically
from FLAF.engine.storage.locations import list_folder, open_storage, read_file
from FLAF.engine.usercode import variables
from FLAF.engine.usercode.packages import dependencies
from FLAF.engine.usercode.reads import Host, variable_of
from FLAF.errors import FormatError, StorageError

READS_FORMAT = 1

#: The state of each read by its name. None stands for one that a job could not find out.
Record = Mapping[str, str | None]


def write_record(reads: Reads, record: Record) -> None:
    """Adds `record` to those of a recipe. It is named after its content, and so is written once."""
    name = f"{reads.key}.{digest(sorted(record.items()))}.json"
    place, storage = reads.folder.join(name), open_storage(reads.folder.roots)
    if storage.size(place.path) is None:
        storage.write(place.path, encode(READS_FORMAT, {"reads": dict(sorted(record.items()))}))


class ReadLog:
    """The driver's access to the records. It finds each read's present state once per run."""

    def __init__(self, workspace: Workspace, digests: DigestCache) -> None:
        self._workspace = workspace
        self._digests = digests
        self._run = uuid.uuid4().hex
        self._environment = dict(os.environ)
        #: By folder and key, the names of the records on storage.
        self._listed: dict[Place, dict[str, set[str]]] = {}
        #: By `Reads.code`, the state of every read that the code is known to make.
        self._states: dict[str, dict[str, str]] = defaultdict(dict)
        self._submit_hosts: dict[str, SubmitHost] = {}
        self._unsaved = False
        #: Whether storage has failed to list the records, so that some may be unknown.
        self.is_incomplete = False

    def tracked(self, recipe: Recipe, store: Place, scope: object = None) -> Recipe:
        """Returns `recipe` with its changed reads in the fingerprint.

        The records are kept under `store`. Units of one recipe get separate records if they differ
        in `scope`, which must then be part of their fingerprints too.
        """
        key = recipe.digest if scope is None else digest([recipe.digest, scope])
        code, folders = (recipe.code.snapshot, recipe.code.folders) if recipe.code else (key, ())
        reads = Reads(store.join(READS), key, {}, code, folders)
        return replace(recipe, reads=replace(reads, changed=self._changed(reads)))

    def refresh(self, recipes: Iterable[Recipe | None]) -> list[str]:
        """Loads what jobs have recorded since. Returns the reads that now count as changed."""
        tracked = [recipe.reads for recipe in set(recipes) if recipe and recipe.reads]
        for reads in tracked:
            self._listed.pop(reads.folder, None)
        found = (self._changed(reads).keys() - reads.changed.keys() for reads in tracked)
        return sorted(set().union(*found))

    def names(self, reads: Reads) -> set[str]:
        """Returns the names of all reads that are on record for a recipe."""
        return {name for record in self._records(reads.folder, reads.key) for name in record}

    def expect(self, reads: Reads, names: Iterable[str]) -> dict[str, str]:
        """Returns the present states of the reads `names`, which later jobs are then sent too."""
        states, wanted = self._states[reads.code], set(names)
        if new := wanted - states.keys():
            folders = (str(self._workspace.root), *reads.folders)
            host = Host(folders, self._environment, dependencies(), self._digests)
            states |= {name: host.state(name) for name in sorted(new)}
            self._submit_hosts.pop(reads.code, None)
        return {name: states[name] for name in wanted}

    def submit_host(self, reads: Reads) -> SubmitHost:
        """Returns what a job of a recipe is told about the submit host."""
        if reads.code not in self._submit_hosts:
            states = dict(self._states[reads.code])
            read = {variable_of(name) for name in states} - {"HOME"}
            values = {name: self._environment[name] for name in read & self._environment.keys()}
            self._submit_hosts[reads.code] = SubmitHost(
                run=self._run,
                process=digest(variables.KEY),
                home=self._environment.get("HOME", ""),
                states=states,
                set_variables=frozenset(self._environment),
                values=variables.encrypt(values) if values else b"",
            )
        return self._submit_hosts[reads.code]

    def carry_over(self, reads: Reads, old_key: str) -> None:
        """Records an older recipe's reads for the new one, whose stale outputs were accepted."""
        if names := self.names(replace(reads, key=old_key)) - self.names(reads):
            write_record(reads, self.expect(reads, names))

    def save(self, recipes: Iterable[Recipe | None]) -> None:
        """Keeps a copy of the records in `data`, and puts back any that storage has lost."""
        for reads in {r.reads.key: r.reads for r in recipes if r and r.reads}.values():
            for name in self._loaded[reads.key].keys() - self._list(reads.folder)[reads.key]:
                write_record(reads, self._loaded[reads.key][name])
        if self._unsaved:
            records = {key: found for key, found in self._loaded.items() if found}
            content = encode(READS_FORMAT, {"records": records})
            write_atomically(self._workspace.data / "reads.json", content)
            self._unsaved = False
        self._digests.save()

    def _changed(self, reads: Reads) -> dict[str, str]:
        records = self._records(reads.folder, reads.key)
        now = self.expect(reads, (name for record in records for name in record))
        return {
            name: now[name]
            for record in records
            for name, state in record.items()
            if state not in (None, now[name])
        }

    def _records(self, folder: Place, key: str) -> list[Record]:
        known = self._loaded[key]
        for name in sorted(self._list(folder)[key] - known.keys()):
            place = folder.join(name)
            data = read_file(place)
            advice = "It says what the analysis code has read. Use a new --version."
            with decoded(data, READS_FORMAT, place, advice) as document:
                known[name], self._unsaved = dict(document["reads"]), True
        return list(known.values())

    def _list(self, folder: Place) -> dict[str, set[str]]:
        if folder not in self._listed:
            listed = self._listed[folder] = defaultdict(set)
            # Storage that does not answer is reported when the outputs on it are looked for.
            try:
                names = list(list_folder(folder).sizes)
            except StorageError:
                names, self.is_incomplete = [], True
            for name in names:
                if name.endswith(".json"):
                    listed[name.partition(".")[0]].add(name)
        return self._listed[folder]

    @cached_property
    def _loaded(self) -> dict[str, dict[str, Record]]:
        """By key and file name, the records that have been read by this or an earlier driver."""
        path = self._workspace.data / "reads.json"
        with (
            suppress(OSError, FormatError),
            decoded(path.read_bytes(), READS_FORMAT, path, "") as d,
        ):
            return defaultdict(dict, d["records"])
        return defaultdict(dict)
