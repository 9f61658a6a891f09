"""Prints pyhf's `limit` or cabinetry's `impacts` for the workspace in FOLDER, both with JAX."""

import json
import sys
from math import log
from pathlib import Path

import pyhf
from scipy.optimize import brentq


def limit(model, data):
    """Only the observed one. pyhf's own search for all six limits fails with JAX."""

    def gap(strength):
        return log(float(pyhf.infer.hypotest(strength, data, model)) / 0.05)

    # The workspace starts the strength at a rough limit, so this is a close bracket.
    rough = model.config.suggested_init()[model.config.poi_index]
    return [brentq(gap, rough / 2, 4 * rough, rtol=1e-3)]


def impacts(model, data):
    import cabinetry

    ranking = cabinetry.fit.ranking(model, data)
    return [float(up) for _, up in sorted(zip(ranking.labels, ranking.postfit_up, strict=True))]


if __name__ == "__main__":
    pyhf.set_backend("jax", precision="64b")
    spec = json.loads(Path(sys.argv[2], "workspace.json").read_text())
    # Checking so large a workspace against the schema would take longer than some fits.
    workspace = pyhf.Workspace(spec, validate=False)
    model = workspace.model(validate=False)
    values = {"limit": limit, "impacts": impacts}[sys.argv[1]](model, workspace.data(model))
    print(json.dumps({"values": values}))
