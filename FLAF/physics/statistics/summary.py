"""Writes the results of a fit, as fit.json holds them, as text and as CSV tables."""

import csv
from collections.abc import Mapping, Sequence
from math import floor, log10
from pathlib import Path
from typing import Any

from FLAF.text import aligned

Results = Mapping[str, Any]


def digits_for(*errors: float) -> int:
    """Returns how many decimals show the largest of these uncertainties with two digits or more."""
    return max(0, 1 - floor(log10(max(*map(abs, errors), 1e-12))))


def with_errors(value: float, down: float, up: float, form: str) -> str:
    """Fills `form` with a value and its two uncertainties, each with the same decimals."""
    digits = digits_for(down, up)
    return form.format(f"{value:z.{digits}f}", f"{down:.{digits}f}", f"{up:.{digits}f}")


def strength_text(results: Results, form: str = "{} -{} +{}") -> str:
    """Returns the best fit with its uncertainty, as in "1.02 -0.21 +0.27"."""
    down, up = results["uncertainty"]["total"]
    return with_errors(results["best_fit"], down, up, form)


def p_value_text(goodness: Results) -> str:
    """Returns the p-value of the goodness of fit, or its upper bound if no toy fits worse."""
    p_value, toys = goodness["p_value"], max(len(goodness["toys"]), 1)
    return f"p = {p_value:.2g}" if p_value else f"p < {1 / toys:.2g}"


def limit_text(limit: float | None, digits: int) -> str:
    """Returns an expected limit as text. None, a limit that does not exist, gives "infinity"."""
    return "infinity" if limit is None else f"{limit:.{digits}g}"


def key_figures(results: Results) -> list[tuple[str, str]]:
    """Returns the title and the text of each of the main results."""
    digits = digits_for(*results["uncertainty"]["total"]) + 1
    parts = {name: results["uncertainty"][name] for name in ("statistical", "systematic")}
    parts |= {f"of which {name}": pair for name, pair in results["uncertainty_by_group"].items()}
    lines = [("Signal strength", strength_text(results))]
    lines += [(f"  {name}", f"-{a:.{digits}f} +{b:.{digits}f}") for name, (a, b) in parts.items()]
    observed = "blind" if results["blind"] else f"observed {results['significance']:.2f}"
    lines.append(("Significance", f"{observed}, expected {results['expected_significance']:.2f}"))
    if expected := results.get("expected"):
        observed = "blind" if results["blind"] else f"observed {results['observed']:.4g}"
        bands = "68%: {1} to {3}, 95%: {0} to {4}".format(*(limit_text(x, 4) for x in expected))
        title = f"{100 * results['confidence_level']:g}% CL limit"
        lines.append((title, f"{observed}, expected {expected[2]:.4g} ({bands})"))
    goodness = results["goodness_of_fit"]
    text = f"{goodness['statistic']:.1f} (saturated model)"
    if toys := len(goodness["toys"]):
        text += f", {p_value_text(goodness)} from {toys} toys"
    return [*lines, ("Goodness of fit", text)]


def as_text(results: Results) -> str:
    """Returns the main results, the ranked parameters and the notes as aligned text."""
    blocks = ["Blind: these are the results for Asimov data."] if results["blind"] else []
    blocks.append("\n".join(aligned(key_figures(results))))
    digits = digits_for(*results["uncertainty"]["total"]) + 1
    rows = [["Parameter", "Value", "Down", "Up", "Impact down", "Impact up"]]
    for name, one in results["parameters"].items():
        down, up = (end - one["value"] for end in one["interval"])
        own = max(digits_for(down, up), 2)
        impacts = (f"{impact:+z.{digits}f}" for impact in one["impact"])
        cells = f"{one['value']:z.{own}f}", f"{down:+.{own}f}", f"{up:+.{own}f}", *impacts
        rows.append([name, *cells])
    blocks += ["\n".join(aligned(rows, range(1, len(rows[0]))))] if results["parameters"] else []
    blocks += ["\n".join(f"Note: {note}" for note in results["notes"])] if results["notes"] else []
    return "\n\n".join(blocks) + "\n"


def write_parameters(results: Results, target: Path) -> None:
    """Writes a CSV table of the ranked parameters."""
    heads = ["parameter", "prefit", "value", "low", "high", "impact_low", "impact_high"]
    rows = [
        [name, one["prefit"], one["value"], *one["interval"], *one["impact"]]
        for name, one in results["parameters"].items()
    ]
    write_csv(target, [heads, *rows])


def write_yields(results: Results, target: Path) -> None:
    """Writes a CSV table of each process's yield in each channel, before and after the fit."""
    heads = ["channel", "process", "prefit", "prefit_error", "postfit", "postfit_error"]
    rows: list[list[Any]] = [heads]
    for name, channel in results["channels"].items():
        for process, before in channel["prefit"].items():
            both = before, channel["postfit"][process]
            rows.append([name, process, *(y[key] for y in both for key in ("total", "error"))])
        data = sum(channel["data"])
        rows.append([name, "Asimov data" if results["blind"] else "data", data, "", data, ""])
    write_csv(target, rows)


def write_csv(target: Path, rows: Sequence[Sequence[object]]) -> None:
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
