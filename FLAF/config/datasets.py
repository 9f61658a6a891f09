"""Reads one entry of datasets.yaml: the source of its files, and its other keys."""

import re
from dataclasses import dataclass
from typing import Any

from FLAF.config.records import Dataset, Directory, Kind, Normalization, Note, Settings
from FLAF.config.validation import ConfigPlace, convert, validate_known
from FLAF.errors import suggest

DEFAULT_FILE_PATTERN = r".*\.root$"
#: In CMS FLAF this "version" means skims under fs_nanoAOD and not a DAS name.
SKIM_VERSION = "HLepRare"

_METADATA = ("generator", "miniAOD", "eraLetter", "eraVersion")


@dataclass(frozen=True)
class _DatasetEntry:
    crossSection: str | int | float | None = None
    files: tuple[tuple[str, ...], ...] | None = None
    nanoAOD: dict[str, Any] | tuple[str, ...] | None = None
    dirName: str | None = None
    fileNamePattern: str | None = None
    fs_nanoAOD: tuple[str, ...] = ()
    dropFiles: tuple[str, ...] = ()
    normalization: Normalization | None = None
    genModel: str | None = None
    allowRepeatedEvents: bool | None = None
    extends: str | None = None
    generator: Any = None
    miniAOD: Any = None
    eraLetter: Any = None
    eraVersion: Any = None


@dataclass(frozen=True)
class DeclaredDataset:
    """A dataset as it is declared, before extension samples are joined to it."""

    dataset: Dataset
    place: ConfigPlace
    extends: str | None
    primary: str | None  # the first part of its DAS name, which extensions share
    notes: tuple[Note, ...]


def read_dataset(
    name: str, written: Any, place: ConfigPlace, process: str, kind: Kind, settings: Settings
) -> DeclaredDataset:
    entry, metadata = validate_known(written, _DatasetEntry, place)
    embedded = entry.normalization == "embedded"
    if (kind == "data" or embedded) and entry.dropFiles:
        raise (place / "dropFiles").error(
            "files of data cannot be dropped, as the luminosity would no longer be right. "
            "Narrow the golden JSON and the luminosity instead."
        )
    if entry.normalization == "shared_runs" and entry.dropFiles:
        raise (place / "dropFiles").error(
            "with `normalization: shared_runs` the sum of weights would still include a dropped "
            "piece. List the files without all pieces of that file instead."
        )
    metadata |= {key: written[key] for key in _METADATA if getattr(entry, key) is not None}
    if entry.genModel not in (None, "all"):
        metadata["genModel"] = written["genModel"]
    simulated = kind != "data"
    version = settings.nano_versions.get("mc" if simulated else "data", settings.nano_version)
    source, used = _source(name, entry, place, version, settings)
    notes = [
        (place / key).note(f"no effect, as the files come from {used[0]}.")
        for key in ("nanoAOD", "dirName", "fileNamePattern", "fs_nanoAOD")
        if key not in used and getattr(entry, key)
    ]
    notes += [
        (place / key).note("no effect, as the model makes this dataset data.")
        for key in ("crossSection", "normalization", "genModel", "allowRepeatedEvents", "extends")
        if not simulated and getattr(entry, key) is not None
    ]
    if embedded and entry.crossSection is not None:
        notes.append((place / "crossSection").note("no effect, as the sample is embedded.", True))
    has_cross_section = simulated and not embedded and entry.crossSection is not None
    gen_model = entry.genModel if simulated else None
    dataset = Dataset(
        name=name,
        process=process,
        kind=kind,
        drop_files=entry.dropFiles,
        normalization=entry.normalization if simulated else None,
        gen_model=gen_model.removeprefix("GenModel_") if gen_model else None,
        allow_repeats=bool(entry.allowRepeatedEvents),
        cross_section=str(entry.crossSection) if has_cross_section else None,
        metadata=metadata,
        **source,
    )
    primary = re.search(
        r"/([^/']+)/[^/']+/\w+", repr([dataset.das_names, entry.nanoAOD, entry.miniAOD])
    )
    return DeclaredDataset(
        dataset, place, entry.extends, primary[1] if primary else None, tuple(notes)
    )


def _source(
    name: str, entry: _DatasetEntry, place: ConfigPlace, version: str | None, settings: Settings
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Return the fields of `Dataset` that locate the files, and the YAML keys that were used."""
    if entry.files is not None:
        if not entry.files or not all(mirrors and all(mirrors) for mirrors in entry.files):
            raise (place / "files").error("expected paths, globs or URLs, found an empty one.")
        return {"files": tuple(dict.fromkeys(entry.files))}, ("files",)
    mirrors = entry.fs_nanoAOD or settings.fs_nano_aod
    wants_directory = entry.fs_nanoAOD or entry.dirName or version in (None, SKIM_VERSION)
    if entry.nanoAOD and not (mirrors and wants_directory):
        return {"das_names": _das_names(entry.nanoAOD, version, place / "nanoAOD")}, ("nanoAOD",)
    if not mirrors:
        raise place.error("where are its files? Give files, nanoAOD, or dirName with fs_nanoAOD.")
    pattern = entry.fileNamePattern or DEFAULT_FILE_PATTERN
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise (place / "fileNamePattern").error(
            f"not a regular expression: {error}. For any text, write '.*' and not '*'."
        ) from None
    directory = Directory(mirrors, entry.dirName or name, pattern)
    return {"directories": (directory,)}, ("fs_nanoAOD", "dirName", "fileNamePattern")


def _das_names(
    offered: dict[str, Any] | tuple[str, ...], version: str | None, place: ConfigPlace
) -> tuple[str, ...]:
    if isinstance(offered, dict):
        if version is None and len(offered) > 1:
            raise place.error(f"set nano_version in global.yaml to one of {', '.join(offered)}.")
        version = version or next(iter(offered))
        if not offered.get(version):
            near = suggest(version, offered.keys() - {version})
            raise place.error(f"no DAS name for the chosen version {version!r}.{near}")
        names: tuple[str, ...] = convert(offered[version], tuple[str, ...], place / version)
    else:
        names = offered
    for das_name in names:
        if not re.fullmatch(r"(/[^/\s]+){3}", das_name):
            raise place.error(f"{das_name!r} is not a DAS name, /primary/processed/tier.")
    return tuple(dict.fromkeys(names))
