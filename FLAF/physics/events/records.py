"""Objects as positions in a table whose columns are read only when asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from FLAF.physics.kernels.lists import Array, Index, Lists, Mask, Pick, gather
from FLAF.physics.kernels.numbers import Numbers, picked_validity


class Table(Protocol):
    """The fields of a collection, such as all Muon_ branches, as flat content."""

    #: What the names of its branches start with, such as "Muon".
    name: str

    @property
    def fields(self) -> Sequence[str]: ...

    def dtype(self, name: str) -> np.dtype[Any]: ...

    def column(self, name: str) -> Array:
        """Also asked for names that are not fields, and then says what is missing."""


@dataclass(frozen=True, eq=False)
class Records:
    """One object or a list of objects per event. `valid` marks the slots that are not None."""

    table: Table | None
    size: int
    lists: Lists | None
    valid: Mask | None = None
    # The table's row for each slot; None if they are the same.
    slots: Index | None = None
    # Fields that were computed, by slot. They hide those of the table.
    own: Mapping[str, Array] = field(default_factory=dict)
    # Gathered fields and derived quantities.
    cache: dict[str, Numbers] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.size if self.lists is None else len(self.lists)

    def __contains__(self, name: str) -> bool:
        return name in self.own or (self.table is not None and name in self.table.fields)

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*(self.table.fields if self.table else ()), *self.own]))

    def dtype(self, name: str) -> np.dtype[Any]:
        if name in self.own or self.table is None:
            return self.own[name].dtype
        return self.table.dtype(name)

    def column(self, name: str) -> Numbers:
        if name not in self.cache:
            if name in self.own or self.table is None:
                data = self.own[name]
            else:
                data = self.table.column(name)
                if self.slots is not None:
                    data = gather(data, self.slots, self.valid is not None)
            self.cache[name] = Numbers(data, self.lists, self.valid)
        return self.cache[name]

    def pick(self, pick: Pick) -> "Records":
        padded = pick.valid is not None
        return Records(
            self.table,
            len(pick.slots),
            pick.lists,
            picked_validity(self.valid, pick),
            pick.slots if self.slots is None else gather(self.slots, pick.slots, padded),
            {name: gather(data, pick.slots, padded) for name, data in self.own.items()},
        )

    def with_field(self, name: str, data: Array) -> "Records":
        return replace(self, own={**self.own, name: data})
