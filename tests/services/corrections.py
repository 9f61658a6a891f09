"""Small correctionlib files, and a made-up b-tag file in the form of BTV's."""

import json

_TYPES = dict.fromkeys(("systematic", "working_point", "type", "syst"), "string") | {
    "flavor": "int"
}


def correction(name, data, *inputs):
    inputs = [{"name": one, "type": _TYPES.get(one, "real")} for one in inputs]
    output = {"name": "value", "type": "real"}
    return {"name": name, "version": 1, "inputs": inputs, "output": output, "data": data}


def write_corrections(path, *corrections):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schema_version": 2, "corrections": corrections}))
    return path


def binned(name, edges, content, flow="error"):
    return {"nodetype": "binning", "input": name, "edges": edges, "content": content, "flow": flow}


def category(name, values=(), /, **more):
    content = [{"key": key, "value": value} for key, value in (dict(values) | more).items()]
    return {"nodetype": "category", "input": name, "content": content}


def formula(expression, *inputs):
    return {
        "nodetype": "formula",
        "parser": "TFormula",
        "expression": expression,
        "variables": inputs,
    }


def btag_file(path):
    """Has deepJet_shape, deepJet_comb and deepJet_light. Variations omit some flavours."""

    def table(name, flavours, last, middle=lambda node: node):
        def by_flavour(own, size):
            line = "0.8 + {} * (x + y / 500)"
            nodes = {f: formula(line.format(0.1 + 0.01 * f + size), last, "pt") for f in own}
            return middle(category("flavor", nodes))

        keys = {"central": by_flavour({f for own in flavours.values() for f in own}, 0)}
        for number, (source, own) in enumerate(flavours.items(), 1):
            keys[f"up_{source}"] = by_flavour(own, 0.01 * number)
            keys[f"down_{source}"] = by_flavour(own, -0.008 * number)
        inputs = ["flavor", "abseta", "pt"]
        inputs = [*inputs, last] if last == "discriminant" else ["working_point", *inputs]
        return correction(name, category("systematic", keys), "systematic", *inputs)

    def medium(node):
        return category("working_point", M=node)

    shape = dict.fromkeys(("hf", "lf", "hfstats1", "hfstats2", "lfstats1", "lfstats2"), (0, 5))
    shape |= {"jes": (0, 5), "cferr1": (4,), "cferr2": (4,)}
    sources = ("correlated", "uncorrelated")
    return write_corrections(
        path,
        table("deepJet_shape", shape, "discriminant"),
        table("deepJet_comb", dict.fromkeys(sources, (4, 5)), "abseta", medium),
        table("deepJet_light", dict.fromkeys(sources, (0,)), "abseta", medium),
    )
