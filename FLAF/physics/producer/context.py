"""The settings and files that the analyst's functions can read, and the counters that they fill."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from FLAF.errors import AnalysisError, suggest
from FLAF.physics.producer.quoted import QuotedText, as_setting
from FLAF.physics.tuples.settings import TupleSettings

#: A producer cannot read these keys of a dataset. They are in no tuple's fingerprint, so that a new
#: cross section or file location redoes no tuple.
WITHHELD_KEYS = (
    *("crossSection", "files", "nanoAOD", "dirName", "fileNamePattern", "fs_nanoAOD"),
    *("dropFiles", "normalization", "extends", "allowRepeatedEvents"),
)


class DatasetName(str):
    """The dataset's name. Its keys in datasets.yaml are attributes, and are in `metadata`."""

    metadata: "SettingsMapping"

    def __new__(cls, name: str, metadata: Mapping[str, Any] | None = None) -> Self:
        dataset = super().__new__(cls, name)
        dataset.metadata = _Metadata(metadata or {}, "events.dataset", f"The dataset {name!r}", "")
        return dataset

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key == "metadata":
            raise AttributeError(key)
        return self.metadata[key]

    def __getitem__(self, key: Any) -> Any:
        return self.metadata[key] if isinstance(key, str) else super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata.get(key, default)


class MissingKey(KeyError, AttributeError):
    """An absent setting. It is both kinds of error, so that `get`, `in` and `hasattr` work."""

    def __str__(self) -> str:
        return str(self.args[0])


class SettingsMapping(Mapping[str, Any]):
    """Read-only settings for the analyst's functions, with a helpful error for a missing key."""

    def __init__(self, values: Mapping[str, Any], spelling: str, owner: str, advice: str) -> None:
        #: The settings read so far that are numbers or truth values in quotes, such as "20".
        self.quoted: dict[str, QuotedText] = {}
        self._values = values
        self._spelling = spelling
        self._owner = owner
        self._advice = advice

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            near = suggest(str(key), self._values)
            raise MissingKey(f"{self._owner} has no key {key!r}.{near}{self._advice}")
        return as_setting(self._values[key], f"{self._spelling}[{key!r}]", self.quoted)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _Metadata(SettingsMapping):
    def __getitem__(self, key: str) -> Any:
        if key in WITHHELD_KEYS:
            # Not a MissingKey, which `get` and `in` would take to mean that it is not set.
            raise AnalysisError(
                f"A producer cannot read a dataset's {key}. Use `events.is_data`, the dataset's "
                "name, or a key of your own in datasets.yaml."
            )
        return super().__getitem__(key)


class ProducerContext:
    """The settings, files and counters that all chunks of one input share."""

    def __init__(self, settings: TupleSettings, name: str, files: Mapping[str, Path]) -> None:
        self.settings = settings
        self.name = name
        self.where = f"dataset {settings.dataset}, file {name}"
        self.dataset = DatasetName(settings.dataset, settings.metadata)
        self.config = SettingsMapping(
            settings.config,
            "events.config",
            "events.config",
            " It holds the global settings whose names stand in the code as whole quoted strings.",
        )
        self.counters: Counter[str] = Counter()
        self.absent_triggers: set[str] = set()
        self.files = files

    def advice_on_quotes(self) -> list[str]:
        """Return a hint to drop the quotes, for up to five quoted numbers that were read."""
        read = [*self.config.quoted.values(), *self.dataset.metadata.quoted.values()]
        return [text.advice for text in read[-5:]]
