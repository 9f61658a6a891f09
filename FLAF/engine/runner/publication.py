"""Puts a unit's outputs on storage, so that a receipt never describes the wrong file.

The order is: remove the old receipts, replace the outputs, write the new receipt.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from FLAF.engine.core.freshness import FolderListing, ReceiptName
from FLAF.engine.core.graph import Place
from FLAF.engine.records.manifest import UnitSpec
from FLAF.engine.records.receipts import PublishedFile, read_receipt
from FLAF.engine.storage.local import adler32_of
from FLAF.engine.storage.locations import ask_each, list_folder, open_storage, remove_file, size_of
from FLAF.errors import AnalysisError, FormatError, StorageError


def is_published(spec: UnitSpec) -> bool:
    """Whether this job has already finished the unit, before it was evicted and restarted."""
    total = 0
    for place in spec.outputs:
        size = size_of(place)
        if size is None:
            return False
        total += size
    base = spec.receipt_base
    receipt = base.folder.join(str(ReceiptName(base.name, spec.fingerprint, total)))
    # A receipt that the driver knew of is one that it wants replaced.
    return receipt not in spec.old_receipts and size_of(receipt) is not None


def verify_inputs(spec: UnitSpec) -> None:
    """Raise if an input was replaced while the unit ran, and so has lost its receipt."""
    sizes = ask_each(size_of, [source.receipt for source in spec.inputs])
    for source, size in zip(spec.inputs, sizes, strict=True):
        if size is None:
            raise StorageError(
                f"The output of {source.id} was removed or replaced after this job was submitted."
            )


def withdraw(spec: UnitSpec, keeping: Mapping[Place, Path]) -> None:
    """Removes the old receipts, and the outputs that they list except for those in `keeping`."""
    receipts = [receipt for receipt in spec.old_receipts if size_of(receipt) is not None]
    if not receipts and size_of(next(iter(keeping), spec.receipt_base)) is not None:
        # Another writer, such as a second analysis on this store, has been here since submission.
        receipts = _listed_receipts(spec.receipt_base)
    for receipt in receipts:
        old: tuple[PublishedFile, ...] = ()
        with suppress(FormatError):  # the rerun replaces a damaged receipt
            old = read_receipt(receipt).outputs
        for output in old:
            # A file of another size is no longer ours: something else has been put there.
            if output.place not in keeping and output.size and size_of(output.place) == output.size:
                remove_file(output.place)
        # Last, so that a job that is killed here leaves no file that nothing accounts for.
        remove_file(receipt)


def _listed_receipts(base: Place) -> list[Place]:
    names = list_folder(base.folder).sizes
    own = FolderListing(
        base.folder, {name: 0 for name in names if name.startswith(f".{base.name}.")}
    )
    return [base.folder.join(str(name)) for name in own.receipts.get(base.name, ())]


def publish(spec: UnitSpec, files: Mapping[Place, Path]) -> tuple[PublishedFile, ...]:
    for place, path in files.items():
        if not path.is_file():
            raise AnalysisError(f"The unit did not write its output {place.path}.")
    published = tuple(
        PublishedFile(place, path.stat().st_size, adler32_of(path)) for place, path in files.items()
    )
    # One output may be a link to another, or an output's folder a link to the user's files.
    has_links = any(path.resolve() != path for path in files.values())
    withdraw(spec, keeping=files)
    for place, path in files.items():
        open_storage(place.roots).publish(path, place.path, may_move=not has_links)
    return published


def found_in_place(places: Iterable[Place]) -> tuple[PublishedFile, ...]:
    published = []
    for place in places:
        size = size_of(place)
        if size is None:
            raise AnalysisError(f"The unit did not write its output {place}.")
        published.append(PublishedFile(place, size, None))
    return tuple(published)
