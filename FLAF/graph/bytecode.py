"""Reads a function's bytecode and the globals that it uses, ignoring its layout in the file."""

import dis
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple


class Import(NamedTuple):
    name: str
    names: tuple[str, ...] | None
    level: int


class Reading(NamedTuple):
    #: Plain values that hold no line number, comment or docstring.
    shape: tuple[Any, ...]
    #: Each global name with the attributes that directly follow it: `lib.fit` is ("lib", "fit").
    globals: tuple[tuple[str, ...], ...]
    imports: tuple[Import, ...]


@cache
def read(code: CodeType) -> Reading:
    """Return a code object's instructions and names, with its inner functions and classes."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    inner = [read(step.argval) for step in steps if isinstance(step.argval, CodeType)]
    imports = [
        Import(step.argval, steps[n - 1].argval, steps[n - 2].argval)
        for n, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    shape = (
        (code.co_name, code.co_flags, code.co_exceptiontable),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_varnames, code.co_freevars, code.co_names),
        tuple((step.opname, _operand(step, code)) for step in steps),
    )
    return Reading(
        shape,
        tuple(dict.fromkeys([*_globals(steps), *(name for one in inner for name in one.globals)])),
        (*imports, *(found for one in inner for found in one.imports)),
    )


def _operand(step: dis.Instruction, code: CodeType) -> Any:
    """Return an operand. A constant counts by value, since a docstring changes its index."""
    if step.opcode not in dis.hasconst or step.arg is None:
        return step.arg
    constant = code.co_consts[step.arg]
    return read(constant).shape if isinstance(constant, CodeType) else constant


def _globals(steps: list[dis.Instruction]) -> Iterator[tuple[str, ...]]:
    for n, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            after = (steps[later] for later in range(n + 1, len(steps)))
            taken = takewhile(lambda one: one.opname in ("LOAD_ATTR", "LOAD_METHOD"), after)
            yield (step.argval, *(one.argval for one in taken))
