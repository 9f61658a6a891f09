"""Where one version of an analysis keeps its bookkeeping."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from FLAF.engine.core.graph import Place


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
