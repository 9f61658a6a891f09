"""Prints pyhf's `limit` or cabinetry's `impacts` for the workspace in FOLDER, both with JAX."""

import json
import sys
from pathlib import Path

import pyhf


def limit(model, data):
    from pyhf.infer.intervals.upper_limits import toms748_scan

    # The workspace starts the strength at a rough limit, so this is a close bracket.
    rough = model.config.suggested_init()[model.config.poi_index]
    observed, expected = toms748_scan(data, model, rough / 2, 5 * rough, rtol=1e-3)
    return [float(observed), *map(float, expected)]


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
