"""Reads the selected events of a process or dataset from its tuples."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import awkward as ak

from FLAF.composition import Subsample
from FLAF.config.era import EraConfig
from FLAF.engine.storage.contract import closing_source
from FLAF.engine.storage.locations import open_file
from FLAF.errors import UsageError, suggest
from FLAF.expressions.evaluate import evaluate_cut
from FLAF.physics.tuples.layout import NOMINAL, WEIGHT, variations_of
from FLAF.physics.tuples.reader import Tuples, open_tuples
from FLAF.registry.steps import HIST_TUPLES
from FLAF.status import reading
from FLAF.steps import hist_tuples
from FLAF.steps.old_tuples import refuse_old_pdf_weights
from FLAF.steps.planning.plan import Plan
from FLAF.steps.processes import subsamples_to_read


def read_events(
    plan: Plan,
    era: str,
    sample: str,
    columns: Sequence[str],
    shift: str | None,
    unblind: bool,
    allow_stale: bool,
) -> ak.Array:
    """Do the work of `Results.tuples`, which describes the arguments and the result."""
    if era not in plan.eras:
        raise UsageError("tuples() reads one era at a time. Join them with ak.concatenate.")
    config = plan.config(era)
    subsamples, shift = subsamples_to_read(config, sample, shift)
    datasets = [config.datasets[one.dataset] for one in subsamples]
    hidden = reading.blinded_variables(plan, era) if datasets[0].is_data else []
    if hidden and not unblind:
        raise UsageError(
            f"The analysis blinds {', '.join(hidden)}, and the tuples of {sample} hold the "
            "hidden events too. To read them, give unblind=True."
        )
    groups = [
        (one, hist_tuples.files_of(unit))
        for one in subsamples
        for unit in plan.units(HIST_TUPLES, era, one.dataset)
    ]
    units = list(dict.fromkeys(unit for _, files in groups for unit in files))
    what = f"The tuples of {sample} in {era}"
    reading.require_current(plan, units, HIST_TUPLES, what, allow_stale, depth=1)
    for one in subsamples if shift else ():
        own = (unit for unit in units if unit.id.dataset == one.dataset)
        refuse_old_pdf_weights(plan, own, _stored_variation(config, one, shift))
    names = list(dict.fromkeys([*columns, WEIGHT]))
    parts, stored = [], set[str]()
    for subsample, files in groups:
        variation = _stored_variation(config, subsample, shift)
        with ExitStack() as stack:
            places = (file.outputs[0] for file in files)
            opened = (closing_source(open_file(p)) for p in places)
            tuples = stack.enter_context(open_tuples(list(map(stack.enter_context, opened))))
            own_variation = variation if variation in tuples.variations else NOMINAL
            parts += _selected_rows(tuples, names, own_variation, subsample.selection)
            stored.update(tuples.layout.variations)
    wanted = {_stored_variation(config, one, shift) for one in subsamples} - {NOMINAL}
    if wanted - stored:
        hint = suggest(str(shift), stored) or f" It has: {', '.join(sorted(stored)) or 'none'}."
        raise UsageError(f"{sample} has no variation {shift!r} in {era}.{hint}")
    reading.confirm_unchanged(plan, units)
    return ak.concatenate(parts)


def _stored_variation(config: EraConfig, subsample: Subsample, shift: str | None) -> str:
    """Return the tuples' name for `shift`, which weights.yaml may rename, or NOMINAL if unused."""
    if not shift or config.datasets[subsample.dataset].is_data:
        return NOMINAL
    norm, shape = config.systematics.norm, config.systematics.shape
    keys = {one.name: one.key for one in norm} | {one.name: one.key for one in shape}
    stored = dict(zip(variations_of(keys), variations_of(keys.values()), strict=True))
    omitted = variations_of(one.key for one in norm if not one.varies(subsample))
    variation = stored.get(shift, shift)
    return NOMINAL if variation in omitted else variation


def _selected_rows(
    tuples: Tuples, names: Sequence[str], variation: str, selection: str
) -> list[ak.Array]:
    """Read the selected rows chunk by chunk. Packing a chunk frees the rows that were cut."""
    parts = []
    for chunk in tuples.chunks():
        rows = ak.Array({name: chunk.column(name, variation) for name in names})
        lookup = partial(chunk.column, variation=variation)
        wanted = chunk.selected(variation) & evaluate_cut(selection or "true", lookup, len(chunk))
        parts.append(ak.to_packed(rows[wanted]))
    return parts
