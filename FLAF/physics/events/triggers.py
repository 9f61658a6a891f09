"""Lets a trigger path read as false in the files of a dataset that lack it.

`events.HLT.New` is false in a file without that path. `hasattr(events.HLT, "New")` makes the same
call to `__getattr__`, and must get an AttributeError. Only the caller's bytecode tells them apart.
"""

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType

from FLAF.errors import MissingBranch

TRIGGER_GROUPS = ("HLT", "L1", "DST")
# An `except` with one of these names may be meant for a missing path.
_CAUGHT = {"AttributeError", "KeyError", "LookupError", "Exception", "BaseException"}


def is_trigger(name: str) -> bool:
    """Return whether `name` has the form of a trigger path, such as HLT_IsoMu24."""
    group, _, path = name.partition("_")
    # Libraries probe arrays for lower-case attributes, and no path starts that way.
    return group in TRIGGER_GROUPS and (path[:1].isupper() or path[:1].isdigit())


def require_plain_read(name: str, caller: FrameType, *, as_item: bool = False) -> None:
    """Raise MissingBranch, an AttributeError, if `caller` only tests for the absent trigger.

    Nothing is raised for a plain read: `x.name`, `x[name]` or `getattr(x, name)`, outside a `try`
    that has a fallback for a missing name.
    """
    if not _is_plain_read(caller.f_code, caller.f_lasti, as_item):
        raise MissingBranch(
            f"This file has no {name}. Test for it with `{name!r} in events`. Or read "
            f"events[{name!r}] outside a `try`: a missing trigger path then counts as false."
        )


@lru_cache(maxsize=1024)
def _is_plain_read(code: CodeType, offset: int, as_item: bool) -> bool:
    bytecode = dis.Bytecode(code)
    if _has_fallback(bytecode, offset):
        return False
    *earlier, current = (one for one in bytecode if one.offset <= offset)
    if as_item or "CALL" not in current.opname:
        return True
    # A call starts in the source where the name of its function does.
    return current.arg == 2 and any(
        one.argval == "getattr" and _start(one) == _start(current) for one in earlier
    )


def _has_fallback(bytecode: dis.Bytecode, offset: int) -> bool:
    """Tell whether an instruction lies in a `try` that may catch a missing name."""
    tries = bytecode.exception_entries  # type: ignore[attr-defined]
    if not any(one.start <= offset < one.end for one in tries):
        return False
    # A bare `except:` drops the exception without comparing it.
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in pairwise(one.opname for one in bytecode)
    return is_bare or not _CAUGHT.isdisjoint(bytecode.codeobj.co_names)


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    position = instruction.positions
    return position and (position.lineno, position.col_offset)
