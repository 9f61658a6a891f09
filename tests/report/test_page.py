import re
from dataclasses import replace

from FLAF.engine.core.graph import UnitId
from FLAF.engine.records.history import HISTORY_FORMAT
from FLAF.engine.records.jobfiles import write_jobs
from FLAF.engine.records.workspace import Workspace, encode
from FLAF.physics.tables.formats import Cell, Table
from FLAF.report.content import build_report
from FLAF.report.page import render
from FLAF.steps.planning.plan import Request

ERA = "Run2_2018"
RUN = "document.documentElement.dataset.ran=1"
MARKUP = f"\"'></pre></title><script>{RUN}</script><img src=x onerror={RUN}>{{{{ 7*7 }}}}"


def record(analysis, step, jobs):
    """Each job is (submitted, log, units), with units as (key, result, message)."""
    workspace = Workspace(analysis.root, "v1")
    write_jobs(workspace, step, ERA, "local", [], sync=False)
    lines = (
        encode(
            HISTORY_FORMAT,
            {"token": str(n), "backend": "local", "job_id": str(n), "estimate": 1 + n % 977}
            | {"runtime": 9, "memory_mb": None, "submitted_at": at, "ended_at": at + 700}
            | {"exit_code": 0, "log": str(log)}
            | {"units": [("", key, "f", *end, at + 9, 1 + n % 691) for key, *end in units]},
        )
        for n, (at, log, units) in enumerate(jobs)
    )
    (workspace.job_folder(step, ERA) / "history.jsonl").write_bytes(b"".join(lines))


def ran(page):
    return "data-ran" in page.elements[0][1]


def test_markup_in_names_messages_and_logs_stays_text_in_a_browser(finished, browser):
    name = f"<img src=x onerror={RUN}>"
    finished.root = finished.root.rename(finished.root.with_name(name))
    finished.write("job.log", f"printed {MARKUP}\n")
    record(finished, name, [(1e9, finished.root / "job.log", [(MARKUP, MARKUP, MARKUP)])])
    found = build_report(finished.root, Request((ERA,), "v1"), [ERA], 2e9, max_plots=1)
    table = Table(MARKUP, MARKUP, (MARKUP,), {MARKUP: {MARKUP: Cell(1)}}, (MARKUP,))
    found.results["tables"][ERA].tables["cutflow"] = table
    pictures = found.results["plots"][ERA].pictures
    pictures[0] = pictures[0]._replace(caption=MARKUP)

    # Without the page's policy, which would stop a script that escaping had let through.
    html, policies = re.subn(r"<meta http-equiv=.*", "", render(found).decode())
    page = browser.dom(html)
    assert policies == 1 and not ran(page)
    assert not [tag for tag, named in page.elements if tag == "script" or "onerror" in named]
    assert f"printed {MARKUP}" in page["failures"] and page["failures"].count(MARKUP) == 4
    assert all(name in page[section] for section in ("summary", "status", "timeline"))
    assert page["cutflows"].count(MARKUP) == 4 and list(page.images) == [MARKUP]
    assert ran(browser.dom(html.replace("<main>", f"<main>{MARKUP}")))


def test_a_browser_draws_the_plots_in_a_light_and_in_a_dark_theme(finished, report, browser):
    html = report(finished).html
    dark_flag = "--blink-settings=preferredColorScheme=0"
    light, dark = browser.screenshot(html), browser.screenshot(html, dark_flag)
    assert min(light.getpixel((5, 300))) > 230 and max(dark.getpixel((5, 300))) < 40
    # Only the plots are white in the dark theme, and there are six of some 380 pixels a side.
    white = dark.convert("L").histogram()[255]
    assert 6 * 380**2 * 0.4 < white < 6 * 400**2


def test_credentials_in_messages_and_logs_do_not_reach_the_page(finished, report):
    finished.write("job.log", "Authorization: Bearer SECRET.SECRET.SECRET\nand on")
    message = "davs://me:SECRET@host:1094/a.root?x=1&authz=SECRET and root://host:1094//b@c.root"
    record(finished, "Own", [(1e9, finished.root / "job.log", [("0", "storage", message)])])
    page = report(finished)
    assert "SECRET" not in page.html
    assert "davs://***@host:1094/a.root?x=1&authz=*** and root://host:1094//b@c" in page["failures"]


def test_a_hundred_thousand_units_with_many_failures_make_a_small_page(finished):
    finished.write("job.log", ("x" * 5000 + "\n") * 500)

    def units(job):
        result = "done" if job % 5 else "exception"
        return [(f"file_{job}_{n}", result, f"trouble {job} {n}") for n in range(10)]

    log = finished.root / "job.log"
    record(finished, "Own", ((1e9 + 60 * job, log, units(job)) for job in range(10_000)))
    found = build_report(finished.root, Request((ERA,), "v1"), [ERA], 2e9, max_plots=0)
    accepted = [UnitId("Own", ERA, "", str(n)) for n in range(100_000)]
    page = render(replace(found, provenance=replace(found.provenance, accepted=accepted))).decode()
    assert len(page) < 200_000
    assert "<b>20,000</b> units failed" in page and "19,996 more messages" in page
    assert "8,000 jobs" in page and "100,000 stale units" in page
