"""Names the parts of a fingerprint after the keys and files that the user edits.

A field of a settings record says where its value comes from: `tree: Annotated[str, "`treeName`"]`.
The annotation is in no fingerprint. A step's `origins` cover the other parts.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import get_type_hints

from FLAF.engine.core.graph import Unit
from FLAF.registry.steps import STEPS

_OF_WORKFLOW = {
    "input": "a parameter or the branch data of {}, or a file that it is given",
    "setting task": "the module or the name of {}",
}


def in_users_words(parts: Sequence[str], unit: Unit) -> list[str]:
    """Returns a phrase for each changed part. `parts` are names from `Unit.parts`."""
    # Where a whole record came or went, so did each of its fields.
    named = (part for part in parts if f"setting {part.rpartition(' of ')[2]}" not in parts)
    return list(dict.fromkeys(_phrase(part, unit) for part in named))


def _phrase(part: str, unit: Unit) -> str:
    step = unit.id.step
    origins = STEPS[step].origins if step in STEPS else {}
    if part.startswith("file "):
        return part.removeprefix("file ")
    if part.startswith("config key "):
        return f"`{part.removeprefix('config key ').partition(' of ')[0]}`"
    if part == "step revision":
        return f"FLAF's own code for {step}"
    # Unlike a built-in or declared step, a law workflow writes its outputs in place.
    if unit.recipe and unit.recipe.in_place:
        return _OF_WORKFLOW.get(part, "the code of {}").format(step)
    if part in origins:
        return origins[part]
    if part == "input":
        return f"the files that {step} reads"
    if part == "settings":
        return f"the settings of {step}"
    name, *outer = part.removeprefix("setting ").split(" of ")
    if step not in STEPS:
        return f"`steps.{step}.{name}` in config/steps.yaml"
    settings = unit.recipe and unit.recipe.settings
    record = reduce(lambda held, field: getattr(held, field, None), reversed(outer), settings)
    kind: type = type(record)
    return _annotations(kind).get(name, origins.get("setting", "`{}`")).format(name)


@cache
def _annotations(record: type) -> dict[str, str]:
    hints = get_type_hints(record, include_extras=True).items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}
