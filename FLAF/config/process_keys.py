"""The keys `from_data` and `systematics` of an entry in processes.yaml, as they are written."""

from dataclasses import dataclass, field
from typing import Any, Literal

from FLAF.composition import Symmetry
from FLAF.config.validation import ConfigPlace

Symmetrize = bool | Literal["up", "down"] | None
Transfer = float | tuple[str, str]


@dataclass(frozen=True)
class Sides:
    """One entry of a process's `systematics`: datasets, or expressions under `from_data`."""

    up: Any = None
    down: Any = None
    symmetrize: Symmetrize = None

    def __post_init__(self) -> None:
        if self.up in (None, []) and self.down in (None, []):
            raise ValueError("expected up, down or both.")
        if self.symmetrize in ("up", "down") and getattr(self, str(self.symmetrize)) in (None, []):
            raise ValueError(f"symmetrize mirrors {self.symmetrize}, which is not given.")

    @property
    def symmetry(self) -> Symmetry | None:
        """A side that stands alone is mirrored, unless `symmetrize` is false."""
        has_up, has_down = (side not in (None, []) for side in (self.up, self.down))
        if (has_up and has_down) or self.symmetrize is False:
            return symmetry_of(self.symmetrize)
        return "up" if has_up else "down"


def symmetry_of(written: Symmetrize) -> Symmetry | None:
    """Return what the value of a `symmetrize` key asks for."""
    if isinstance(written, str):
        return written
    return "average" if written else None


@dataclass(frozen=True)
class FromDataEntry:
    """The value of `from_data`."""

    regions: dict[str, str]
    transfer: Transfer | dict[str, Transfer] = 1.0
    weight: str | float | None = None
    subtract: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not self.regions:
            raise ValueError("regions is empty. Write { PREDICTED_IN: MEASURED_IN }.")


@dataclass(frozen=True)
class FromData:
    """What a process says about its estimate. Its categories are looked up only when needed."""

    entry: FromDataEntry
    #: The place of the process.
    place: ConfigPlace
    systematics: dict[str, Sides] = field(default_factory=dict)
