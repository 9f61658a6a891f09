"""The folders in which one version of an analysis keeps its records, and their JSON encoding."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from FLAF.engine.core.fingerprint import digest_text
from FLAF.engine.core.graph import Place
from FLAF.errors import FormatError, check_version


@dataclass(frozen=True)
class Workspace:
    #: The analysis folder.
    root: Path
    version: str
    #: Events per file in a test run, which keeps all that it writes apart from the production.
    test: int | None = None

    @property
    def prefix(self) -> str:
        """The folder of this version under `data` and under every storage root."""
        return self.version if self.test is None else f"{self.version}/test_{self.test}"

    @cached_property
    def data(self) -> Path:
        return self.root / "data" / self.prefix

    @cached_property
    def data_place(self) -> Place:
        """The same folder as a `Place`. It is on the submit host only."""
        return Place((str(self.data),))

    def job_folder(self, step: str, era: str) -> Path:
        """Return the folder of a step's job files, history and logs."""
        return self.data / step / era

    def token_prefix(self, step: str, era: str) -> str:
        """Return the start of every job token of this step and era. It needs no stored file."""
        return f"{digest_text(repr((self._real_root, self.prefix, step, era)))[:8]}-"

    @cached_property
    def _real_root(self) -> str:
        return str(self.root.resolve())


def encode(version: int, content: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": version, **content}, separators=(",", ":")).encode() + b"\n"


@contextmanager
def decoded(
    data: bytes | dict[str, Any], version: int, what: object, advice: str, *, key: str = "format"
) -> Iterator[dict[str, Any]]:
    """Yield a parsed document. An error in the block is reported as a damaged file."""
    try:
        document = data if isinstance(data, dict) else json.loads(data)
        check_version(document[key], version, what)
        yield document
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise FormatError(f"{what} is damaged ({error!r}). {advice}") from None
