"""Tells whether the analyst's code reads a trigger path, or asks whether the file has it.

`events.HLT.New` is false in a file without that path. `hasattr(events.HLT, "New")` makes the same
call to `__getattr__`, and must get an AttributeError. Only the caller's bytecode tells them apart.
"""

import dis
from functools import lru_cache
from types import CodeType, FrameType

from FLAF.errors import MissingBranch


def refuse_probe(name: str, caller: FrameType) -> None:
    """Raise an AttributeError unless `caller` plainly reads the absent attribute `name`.

    A plain read is `x.name` or `getattr(x, name)`, outside a `try` that catches AttributeError.
    """
    if not _is_plain_read(caller.f_code, caller.f_lasti):
        raise MissingBranch(
            f"This file has no {name}. Ask with `{name!r} in events`, or read "
            f"events[{name!r}], in which a path that the file lacks is false."
        )


@lru_cache(maxsize=1024)
def _is_plain_read(code: CodeType, offset: int) -> bool:
    bytecode = dis.Bytecode(code)
    tries = bytecode.exception_entries  # type: ignore[attr-defined]
    if "AttributeError" in code.co_names and any(t.start <= offset < t.end for t in tries):
        return False
    *earlier, current = (one for one in bytecode if one.offset <= offset)
    if "CALL" not in current.opname:
        return True
    # A call starts in the source where the name of its function does.
    return current.arg == 2 and any(
        one.argval == "getattr" and _start(one) == _start(current) for one in earlier
    )


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    position = instruction.positions
    return position and (position.lineno, position.col_offset)
