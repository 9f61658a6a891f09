"""Reads and rewrites the tree of nodes in which a correctionlib file holds a correction."""

from collections.abc import Iterator
from typing import Any, Literal

# Replaces `flow: error`, with which one point outside the bins would make the whole lookup raise.
NO_VALUE = -9.87e30
# The names of an input that is a run number, in lower case and without underscores.
RUN_INPUTS = ("run", "runnumber", "runnb")
BINNINGS = ("binning", "multibinning")

#: The variants of a correction that are compiled. Outside the bins, "clamped" gives the nearest bin
#: and "own flow" what the file says. The other two are masks: 1 for such a point, and else 0.
Form = Literal["clamped", "own flow", "outside", "unknown run"]


def is_run(name: str) -> bool:
    return name.lower().replace("_", "") in RUN_INPUTS


def rewritten(node: Any, form: Form) -> Any:
    """Return a copy of `node` and all nodes below it, changed into the variant `form`."""
    kind = node["nodetype"] if isinstance(node, dict) else None
    if kind in BINNINGS:
        for name, low, high in _ranges(node) if form == "unknown run" else ():
            if is_run(name):
                edges = [max(low, -1e30), min(high, 1e30)]
                one_bin = {"edges": edges, "content": [0.0], "flow": 1.0}
                return {"nodetype": "binning", "input": name, **one_bin}
        flow = node["flow"]
        if isinstance(flow, dict):
            # A formula or a table continues the bins, so nothing lies outside them.
            flow = rewritten(flow, form)
        elif form == "own flow":
            flow = NO_VALUE if flow == "error" else _as_floats(flow)
        else:
            flow = 1.0 if form == "outside" else "clamp"
        content = [rewritten(one, form) for one in node["content"]]
        return {**node, "edges": _as_floats(node["edges"]), "content": content, "flow": flow}
    if kind == "category":
        items = [{**item, "value": rewritten(item["value"], form)} for item in node["content"]]
        default = None if node.get("default") is None else rewritten(node["default"], form)
        return {**node, "content": items, "default": default}
    if kind == "transform":
        return {**node, "content": rewritten(node["content"], form)}
    return _as_floats(node) if form in ("clamped", "own flow") else 0.0


def common_ranges(node: Any) -> frozenset[tuple[str, float, float]] | None:
    """Return each binned input with its two outer edges; None if they differ from bin to bin."""
    kind = node["nodetype"] if isinstance(node, dict) else None
    own = []
    if kind == "category":
        children = [item["value"] for item in node["content"]]
        children += [] if node.get("default") is None else [node["default"]]
    elif kind in BINNINGS and not isinstance(node["flow"], dict):
        children, own = node["content"], list(_ranges(node))
    else:
        return None if kind in (*BINNINGS, "transform") else frozenset()
    ranges = set(map(common_ranges, children))
    inner = ranges.pop() if len(ranges) == 1 else None
    return None if inner is None else inner.union(own)


def all_nodes(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every node within some JSON, parents first."""
    if isinstance(node, dict) and "nodetype" in node:
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from all_nodes(child)


def edges_by_input(tree: Any) -> dict[str, list[float]]:
    """Return all bin edges of each input that is only sorted into bins, and enters no formula."""
    edges: dict[str, set[float]] = {}
    computed_with: set[str] = set()
    for node in all_nodes(tree):
        if node["nodetype"] not in BINNINGS:
            computed_with.update(node.get("inputs", ()), node.get("variables", ()))
            computed_with.update([node["input"]] if "input" in node else [])
            continue
        for name, axis in _axes(node):
            # Where the edges of uniform bins lie depends on how correctionlib rounds.
            if isinstance(axis, dict):
                computed_with.add(name)
            else:
                edges.setdefault(name, set()).update(map(float, axis))
    return {name: sorted(found) for name, found in edges.items() if name not in computed_with}


def _axes(node: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return each input of a binning with its edges, which are a dict for uniform bins."""
    if node["nodetype"] == "binning":
        return [(node["input"], node["edges"])]
    return list(zip(node["inputs"], node["edges"], strict=True))


def _ranges(node: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
    for name, axis in _axes(node):
        low, high = (axis["low"], axis["high"]) if isinstance(axis, dict) else (axis[0], axis[-1])
        yield name, float(low), float(high)


def _as_floats(value: Any) -> Any:
    """Turn integers into floats: correctionlib refuses a hand-written 20 in place of 20.0."""
    if isinstance(value, list):
        return [_as_floats(one) for one in value]
    return float(value) if isinstance(value, int) else value
