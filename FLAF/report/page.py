"""A report as HTML. The templates escape every value, and the page has no script."""

import re
import time
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from FLAF.physics.tables.formats import Cell
from FLAF.report.content import Report
from FLAF.report.timing import CELLS, SLOTS
from FLAF.status.status import IN_JOBS, STORED
from FLAF.text import counted, duration

#: A report gets shared, and an address or a log line may hold a credential.
_CREDENTIAL = re.compile(
    r"(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
    r"|(?:(?<=authz=)|(?<=token=)|(?<=password=)|(?<=signature=))[^\s&'\"]+"
    r"|(?<=Bearer )[\w.~+/=-]{16,}",
    re.IGNORECASE,
)
#: The longest value that is shown. A message may quote a whole file.
_LONGEST_TEXT = 15_000


def render(report: Report) -> bytes:
    environment = Environment(
        loader=PackageLoader("FLAF.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_presentable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "thousands": "{:,}".format,
        "bytes": decimal,
        "duration": duration,
        "moment": _moment,
        "rounded": rounded,
    }
    environment.globals |= {"STORED": STORED, "IN_JOBS": IN_JOBS, "SLOTS": SLOTS, "CELLS": CELLS}
    environment.globals["counted"] = counted
    totals = sum((row.counts for row in report.status.rows), Counter[str]())
    page = environment.get_template("page.html").render(vars(report), totals=totals)
    return page.encode(errors="backslashreplace")


def _presentable(value: object) -> object:
    if hasattr(value, "__html__"):  # a macro's output, which is already cleaned
        return value
    text = str(value)
    shown = _CREDENTIAL.sub("***", text[:_LONGEST_TEXT])
    return f"{shown}…" if len(text) > _LONGEST_TEXT else shown


def _moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(epoch))


def rounded(cell: Cell, number: float) -> str:
    """Format one of a cell's numbers, rounded to two digits of the larger uncertainty."""
    return f"{number:z,.{cell.decimals}f}"
