"""Reads and writes receipts: small files beside a unit's outputs that say what made them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from FLAF.engine.core.freshness import RECEIPT_FORMAT, ReceiptName
from FLAF.engine.core.graph import Place, UnitId
from FLAF.engine.records.workspace import decoded, encode
from FLAF.engine.storage.locations import read_file, write_file


class PublishedFile(NamedTuple):
    place: Place
    size: int
    #: None for an output that its step wrote in place.
    adler32: str | None


@dataclass(frozen=True)
class Receipt:
    unit: UnitId
    fingerprint: str
    parts: Mapping[str, str]
    outputs: tuple[PublishedFile, ...]
    seconds: float
    finished_at: float
    #: What the action returned. Downstream units read it here, without opening the outputs.
    facts: Any
    #: The versions of Python, FLAF and its dependencies on the worker. Release 0.1.0 wrote none.
    software: Mapping[str, str] = field(default_factory=dict)
    #: `Reads.key`, which names the records of what the code has read. Empty if not observed.
    reads: str = ""
    #: Whether it was read from another folder than it was written to.
    moved: bool = False


def write_receipt(receipt: Receipt, base: Place) -> None:
    name = ReceiptName(base.name, receipt.fingerprint, sum(out.size for out in receipt.outputs))
    # Paths are relative where they can be, so that a production can be moved as a whole.
    outputs = [
        {"path": out.place.path, "size": out.size, "adler32": out.adler32}
        | ({} if out.place.roots == base.roots else {"roots": out.place.roots})
        for out in receipt.outputs
    ]
    fields = vars(receipt) | {"outputs": outputs, "folder": base.folder.path}
    del fields["moved"]
    content = encode(RECEIPT_FORMAT, fields)
    write_file(base.folder.join(str(name)), content)


def read_receipt(place: Place) -> Receipt:
    data = read_file(place)
    advice = "Delete it to redo its unit."
    with decoded(data, RECEIPT_FORMAT, f"The receipt {place}", advice) as found:
        here = place.folder.path
        origin = found.get("folder", here)
        outputs = tuple(
            PublishedFile(
                Place(tuple(out.get("roots", place.roots)), _moved(out["path"], origin, here)),
                out["size"],
                out["adler32"],
            )
            for out in found["outputs"]
        )
        return Receipt(
            UnitId(*found["unit"]),
            found["fingerprint"],
            found["parts"],
            outputs,
            found["seconds"],
            found["finished_at"],
            found["facts"],
            found.get("software", {}),
            found.get("reads", ""),
            origin != here,
        )


def _moved(path: str, origin: str, here: str) -> str:
    """Point a copied receipt at the copied outputs, so that a rerun never removes the originals."""
    if origin == here:
        return path
    old, new, parts = (list(filter(None, text.split("/"))) for text in (origin, here, path))
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    return "/".join(new + parts[len(old) :]) if parts[: len(old)] == old else path
