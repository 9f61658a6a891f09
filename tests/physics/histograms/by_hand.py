"""The arithmetic of histograms as plain loops, to compare FLAF's with. It uses no arrays.

A histogram is `{variation: {(category, cell): (sumw, sumw2)}}`, with "" for the nominal. A cell is
`YIELD`, or a bin's number along each axis, where 0 is the underflow.
"""

from math import hypot, sqrt
from statistics import stdev

YIELD = "yield"


def under(histogram, variation):
    return histogram.get(variation, histogram[""])


def added(histograms, signs=None):
    total = {}
    for variation in {name for one in histograms for name in one}:
        cells = total[variation] = {}
        for one, sign in zip(histograms, signs or [1] * len(histograms), strict=True):
            for key, (sumw, sumw2) in under(one, variation).items():
                before = cells.get(key, (0, 0))
                cells[key] = before[0] + sign * sumw, before[1] + sumw2
    return total


def symmetrised(histogram, symmetries):
    result = dict(histogram)
    for name, how in symmetries.items():
        if f"{name}Up" not in histogram:
            continue
        ups, downs = result[f"{name}Up"], result[f"{name}Down"] = {}, {}
        for key, (nominal, _) in histogram[""].items():
            up, down = histogram[f"{name}Up"][key], histogram[f"{name}Down"][key]
            if how == "up":
                down = 2 * nominal - up[0], up[1]
            elif how == "down":
                up = 2 * nominal - down[0], down[1]
            else:
                half = (up[0] - down[0]) / 2
                up, down = (nominal + half, up[1]), (nominal - half, down[1])
            ups[key], downs[key] = up, down
    return result


def estimated(recipe, plain, weighted):
    """Returns a background from data. `plain` and `weighted` are histograms by process."""

    def difference(processes):
        names = recipe.data + recipe.subtracted
        signs = [1 if name in recipe.data else -1 for name in names]
        total = added([processes[name] for name in names], signs)
        for name in recipe.subtracted:
            total[f".larger {name}"] = {
                key: (sumw - processes[name][""][key][0] / 2**16, sumw2)
                for key, (sumw, sumw2) in total[""].items()
            }
        return total

    measured, counted = difference(weighted), difference(plain)
    ratios = [e.transfer for e in recipe.extrapolations.values() if type(e.transfer) is not float]
    names = {*measured, *(counted if ratios else ())}
    names |= {one.systematic + way for one in ratios for way in ("Up", "Down")}
    result = {name: dict.fromkeys(measured[""], (0, 0)) for name in names}
    for name, cells in result.items():
        for category, cell in cells:
            if (how := recipe.extrapolations.get(category)) is None:
                continue
            if (factor := how.transfer) in ratios:
                above = under(counted, name)[factor.numerator, YIELD]
                below = under(counted, name)[factor.denominator, YIELD]
                error = hypot(sqrt(above[1]) / above[0], sqrt(below[1]) / below[0])
                power = {f"{factor.systematic}Up": 1, f"{factor.systematic}Down": -1}.get(name, 0)
                factor = above[0] / below[0] * (1 + error) ** power
            sumw, sumw2 = under(measured, name)[how.measured_in, cell]
            cells[category, cell] = sumw * factor, sumw2 * factor**2
    return result


def combined(histogram):
    """Returns the histogram with an Up and a Down in place of each set's members."""
    result = {name: dict(cells) for name, cells in histogram.items() if "." not in name}
    probes = [cells for name, cells in histogram.items() if name.startswith(".")]
    for stem in {name.rpartition(".")[0] for name in histogram} - {""}:
        name, kind = stem.split(".")
        members = [cells for one, cells in histogram.items() if one.startswith(f"{stem}.")]
        ups, downs = (result.setdefault(name + way, dict(histogram[""])) for way in ("Up", "Down"))
        for key, (nominal, _) in histogram[""].items():
            moves = [one[key][0] - nominal for one in members]
            if kind.startswith("envelope"):
                up, down = max(0, *moves), min(0, *moves)
            else:
                up = stdev(moves) if kind.startswith("replicas") else hypot(*moves)
                down = -up
            if sum(one[key][0] - nominal for one in probes) < 0:
                up, down = down, up
            ups[key] = ups[key][0] + up, ups[key][1]
            downs[key] = downs[key][0] + down, downs[key][1]
    return result


def regrouped(histogram, category, new_cell):
    """Returns one category, with each bin added to the cell that `new_cell` gives, if any."""
    result = {name: {} for name in histogram}
    for name, cells in histogram.items():
        for (own, cell), (sumw, sumw2) in cells.items():
            if own == category and (to := cell if cell == YIELD else new_cell(cell)):
                before = result[name].get((own, to), (0, 0))
                result[name][own, to] = before[0] + sumw, before[1] + sumw2
    return result


def with_covariance(total, first, second, correlation):
    result = {name: {} for name in total}
    for name, cells in total.items():
        for key, (sumw, sumw2) in cells.items():
            product = under(first, name)[key][1] * under(second, name)[key][1]
            result[name][key] = sumw, sumw2 + 2 * correlation * sqrt(product)
    return result


def uncertainties(histogram, key):
    """Returns the value, its statistical error, and its systematic error up and down."""
    histogram = combined(histogram)
    (value, variance), rises, falls = histogram[""][key], [], []
    for name in (one.removesuffix("Up") for one in histogram if one.endswith("Up")):
        moves = [histogram[name + way][key][0] - value for way in ("Up", "Down")]
        rises.append(max(0, *moves))
        falls.append(min(0, *moves))
    return value, sqrt(variance), hypot(*rises), hypot(*falls)
