from dataclasses import dataclass

import pytest

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.core.freshness import (
    FolderListing,
    Freshness,
    ReceiptName,
    find_backlog,
    freshness,
)
from FLAF.engine.core.graph import Recipe, closure
from FLAF.errors import FormatError
from tests.simulation.seeds import unit


class Store:
    def __init__(self, *made, outage=""):
        self.folders, self.outage = {}, outage
        for each in made:
            self.put(each)

    def put(self, made, *, size=5, fingerprint=None):
        output = made.outputs[0]
        receipt = ReceiptName(output.name, fingerprint or made.fingerprint, 5)
        self.folders.setdefault(output.folder, {}).update({output.name: size, str(receipt): 99})
        return self

    def delete(self, made):
        del self.folders[made.outputs[0].folder][made.outputs[0].name]
        return self

    def folder(self, place):
        return FolderListing(place, self.folders.get(place, {}), self.outage)

    def todo(self, *targets, **options):
        def judge(units):
            return {each.id: freshness(each, self) for each in units}

        return find_backlog(targets, closure(targets).values(), judge, **options).todo


@pytest.fixture
def chain():
    part = unit("tuple", "A", "d", 0)
    merged = unit("merge", "A", "d", 0, [part])
    part.intermediates, part.consumers = part.outputs, lambda: [merged]
    return part, merged


def test_an_output_is_fresh_only_with_its_own_receipt_and_size(chain):
    _, made = chain
    no_receipt = Store()
    no_receipt.folders[made.outputs[0].folder] = {"0.root": 5}
    shelves = {
        Freshness.FRESH: [Store(made)],
        Freshness.MISSING: [Store(), no_receipt, Store(made).delete(made)],
        Freshness.STALE: [
            Store().put(made, fingerprint="other"),
            Store().put(made, size=4),
            Store(made).put(made, fingerprint="other"),
        ],
    }
    for state, cases in shelves.items():
        assert [freshness(made, bundle_store).state for bundle_store in cases] == [state] * len(
            cases
        )


def test_silent_storage_proves_presence_but_never_absence(chain):
    _, made = chain
    assert freshness(made, Store(outage="down")).state is Freshness.UNKNOWN
    assert freshness(made, Store(made, outage="down").delete(made)).state is Freshness.UNKNOWN
    assert freshness(made, Store(made, outage="one mirror is down")).state is Freshness.FRESH


def test_a_deleted_intermediate_is_redone_only_when_something_needs_it(chain):
    part, merged = chain
    bundle_store = Store(part, merged).delete(part)
    assert freshness(part, bundle_store).state is Freshness.CONSUMED
    assert bundle_store.todo(part, merged) == []
    reader = unit("other", "A", "d", 0, [part])
    assert bundle_store.todo(part, reader) == [part, reader]
    assert bundle_store.delete(merged).todo(merged) == [part, merged]


def test_force_redoes_the_targets_and_nothing_upstream(chain):
    assert Store(*chain).todo(chain[1], force=True) == [chain[1]]


def test_a_fresh_unit_that_a_live_job_will_overwrite_is_not_trusted(chain):
    part, merged = chain
    assert Store(part).todo(merged, in_flight={part.id: part.fingerprint}) == [merged]
    assert Store(part).todo(merged, in_flight={part.id: "older code"}) == [part, merged]


@pytest.mark.parametrize("name", [".0.root.abc.5.v2.flaf-receipt", ".0.flaf-receipt"])
def test_a_newer_or_damaged_receipt_name_is_an_error(chain, name):
    bundle_store = Store()
    bundle_store.folders[chain[0].outputs[0].folder] = {name: 1}
    with pytest.raises(FormatError, match="newer FLAF"):
        freshness(chain[0], bundle_store)


def test_a_change_upstream_changes_every_fingerprint_downstream(chain):
    edited = unit("merge", "A", "d", 0, [unit("tuple", "A", "d", 0, revision=2)])
    assert edited.fingerprint != chain[1].fingerprint
    assert [name for name, part in edited.parts.items() if part != chain[1].parts[name]] == [
        "upstream units"
    ]


def test_digests_tell_apart_values_that_print_alike():
    values = [1, "1", 1.0, True, None, [1], {"1": 1}, {1: 1}, [["1", 1]], {"a": 1, "b": 2}]
    assert len({digest(value) for value in values}) == len(values)


def test_fingerprints_do_not_change_between_releases():
    """If this fails, every stored production would be redone."""

    @dataclass(frozen=True)
    class Settings:
        config: dict
        cuts: tuple

    assert Recipe("", 1, Settings({"pt": 20.5}, ("a", None))).digest == "828e11b7f79a924a"
    assert (
        unit("merge", "A", "d", 0, [unit("tuple", "A", "d", 0)]).fingerprint == "17565fb9c14aa465"
    )
