"""What `flaf why` asks of a server."""

import threading

from FLAF.engine.core.freshness import Freshness
from FLAF.engine.core.graph import Place, Recipe, Unit, UnitId
from FLAF.engine.records.listings import ListingCache
from FLAF.engine.records.receipts import Receipt, write_receipt
from FLAF.status.reasons import reasons_to_run
from FLAF.steps.planning.plan import Plan, Request
from tests.services.in_process import units_of
from tests.services.tiny import Tiny


def serve_receipts_in_fours(server):
    """Makes a receipt wait until three others are asked for. Returns the list of those served."""
    together, served = threading.Barrier(4, timeout=8), []

    def fault(app, environ, start_response):
        if environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"].endswith("flaf-receipt"):
            together.wait()
            served.append(environ["PATH_INFO"])
        return app(environ, start_response)

    server.fault = fault
    return served


def test_one_receipt_per_dataset_explains_an_edit_and_all_are_opened_at_once(tmp_path, webdav):
    tiny = Tiny(tmp_path)
    for number in range(8):
        tiny.nano(f"f{number}", first=10 * number)
    datasets = {f"S{n}": (f"f{n} f{n + 4}", {}) for n in range(4)}
    tiny.configure(**datasets)
    tiny.write("config/user_custom.yaml", f"fs_default: {webdav.url}out")
    tiny.make("AnaTupleFileTask")
    tiny.configure(code="LIMIT = 1", **datasets)

    plan = Plan(tiny.root, Request(("E",), "v1"), read_only=True)
    served = serve_receipts_in_fours(webdav)
    total, reasons = reasons_to_run(plan, units_of(plan, "AnaTupleFileTask"))
    assert (total, list(reasons), len(served)) == (8, ["Changed: producer.py"], 4)


def test_the_receipts_of_units_with_unforeseen_outputs_are_opened_at_once(webdav):
    units = [
        Unit(UnitId("Step", "E", key=key), Recipe("", 1), anchor=Place((webdav.url,), key))
        for key in "abcd"
    ]
    for unit in units:
        write_receipt(Receipt(unit.id, unit.fingerprint, {}, (), 0, 0, None), unit.anchor)
    served = serve_receipts_in_fours(webdav)
    states = [verdict.state for verdict in ListingCache().judge(units).values()]
    assert (states, len(served)) == ([Freshness.FRESH] * 4, 4)
