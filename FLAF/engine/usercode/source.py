"""Reads Python modules without running them, and finds the analyst's modules that they import."""

import ast
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from glob import escape, iglob
from importlib.machinery import PathFinder
from itertools import accumulate
from pathlib import Path
from typing import Any

from FLAF.engine.core.fingerprint import digest
from FLAF.engine.usercode.packages import is_own, spec_of_module
from FLAF.errors import AnalysisError

#: In a path pattern, where the code puts the era.
ERA = "\0"
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[sd]")


@dataclass(frozen=True)
class Source:
    """What can be told of a module from its text."""

    #: A hash of the syntax tree, so comments, docstrings and formatting do not count.
    digest: str
    #: (number of leading dots, dotted name) of everything that is imported anywhere in the file.
    #: `*` stands for a part of a name that the code computes.
    imports: tuple[tuple[int, str], ...]
    strings: frozenset[str]
    attributes: frozenset[str]
    #: The last part of the name of each function that it calls.
    calls: frozenset[str]
    #: Globs for the paths that the code builds from pieces.
    patterns: frozenset[str]
    #: Whether the code uses `.config` other than with a literal key, and so may read any key.
    reads_any_key: bool


@cache
def parse(content: bytes, name: str, planning: frozenset[str] = frozenset()) -> Source:
    """Return a module's digest, imports and strings, without running it.

    `planning` names methods that no job runs. They count for the digest and the imports only.
    """
    try:
        tree = ast.parse(content, name)
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise AnalysisError(f"{name}{line} is not valid Python: {error.args[0]}.") from None
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [s for s in body if not (isinstance(s, ast.Expr) and _text(s.value))]
    shape = digest(_shape(tree))
    imports = tuple(name for node in ast.walk(tree) for name in _imports(node))
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.body = [item for item in node.body if getattr(item, "name", "") not in planning]
    nodes = list(ast.walk(tree))
    return Source(
        digest=shape,
        imports=imports,
        strings=frozenset(text for node in nodes if (text := _text(node))),
        attributes=frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute)),
        calls=frozenset(map(_called, nodes)),
        patterns=frozenset(_pattern(node) for node in nodes if isinstance(node, ast.expr)) - {"*"},
        reads_any_key=_reads_any_key(nodes),
    )


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _shape(node: Any) -> Any:
    """Dump a syntax tree without its empty fields, which differ between Python versions."""
    if isinstance(node, list):
        return [_shape(item) for item in node]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = sorted(ast.iter_fields(node), key=lambda field: field[0])
    return [type(node).__name__, *([k, _shape(v)] for k, v in fields if v is not None and v != [])]


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", "") or getattr(function, "id", "")


def _imports(node: ast.AST) -> list[tuple[int, str]]:
    if isinstance(node, ast.Import):
        return [(0, alias.name) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        prefix = f"{node.module}." if node.module else ""
        return [(node.level, prefix + alias.name) for alias in node.names]
    if isinstance(node, ast.Call) and _called(node) in ("import_module", "__import__"):
        # A computed name becomes a glob. A module left out of the snapshot would seem not to exist.
        names = (re.sub(f"[*{ERA}]+", "*", _pattern(argument)) for argument in node.args[:1])
        return [
            (len(name) - len(dotted), dotted)
            for name in names
            if (dotted := name.lstrip(".")) and name[0] != "*"
        ]
    return []


def template_pattern(text: str) -> str:
    """The glob for a text that may be filled in later, as in "pu_{era}.json"."""
    return _PLACEHOLDER.sub(lambda found: ERA if found[0] == "{era}" else "*", escape(text))


def _pattern(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return template_pattern(text)
        case ast.Attribute(attr="era") | ast.Name(id="era"):
            return ERA
        case ast.FormattedValue(value=value):
            return _pattern(value)
        case ast.JoinedStr(values=values):
            return "".join(map(_pattern, values))
        case ast.BinOp(left=left, op=ast.Add() | ast.Div() as operator, right=right):
            return _pattern(left) + "/" * isinstance(operator, ast.Div) + _pattern(right)
        case ast.Call(args=[_, *_] as pieces) if _called(node) in ("join", "Path"):
            return "/".join(map(_pattern, pieces))
    return "*"


def _reads_any_key(nodes: list[ast.AST]) -> bool:
    spelt_out = set()
    for node in nodes:
        match node:
            case (
                ast.Subscript(value=mapping, slice=ast.Constant())
                | ast.Compare(left=ast.Constant(), comparators=[mapping])
                | ast.Call(func=ast.Attribute(value=mapping, attr="get"), args=[ast.Constant(), *_])
            ):
                spelt_out.add(mapping)
    return any(
        isinstance(node, ast.Attribute) and node.attr == "config" and node not in spelt_out
        for node in nodes
    )


def imported_modules(start: Path, root: Path, read: Callable[[Path], Source]) -> dict[str, Path]:
    """Returns the file `start` and the analyst's modules that it imports, by path in the snapshot.

    That path is relative to `root`. A module `a.b` from elsewhere, as on PYTHONPATH, gets `a/b.py`.
    """
    found: dict[str, Path] = {}
    queue = [(start, root if start.is_relative_to(root) else start.parent)]
    while queue:
        path, top = queue.pop()
        name = os.path.relpath(path, top)
        if name in found:
            continue
        found[name] = path
        # Importing a module runs the __init__.py of every package above it.
        packages = (top / folder / "__init__.py" for folder in Path(name).parents[:-1])
        queue += [(package, top) for package in packages if package.is_file()]
        for level, dotted in read(path).imports:
            if level:
                folders = [(path.parents[level - 1], top)] if level <= len(path.parents) else []
            else:
                near = [(start.parent, root)] if start.is_relative_to(root) else []
                near += [(root, root), (path.parent, top)]
                folders = near + [(folder, folder) for folder in _elsewhere(dotted, root)]
            queue += [(file, at) for folder, at in folders for file in _files(folder, dotted)]
    return dict(sorted(found.items()))


def _files(folder: Path, dotted: str) -> Iterator[Path]:
    """Yields the analyst's files for `a`, `a.b` and so on in a dotted name, where they exist."""
    for name in accumulate(dotted.split("."), os.path.join):
        for pattern in (f"{name}/__init__.py", f"{name}.py"):
            for candidate in (folder / file for file in iglob(pattern, root_dir=folder)):
                if candidate.is_file() and is_own(str(candidate)):
                    yield candidate


def _elsewhere(dotted: str, root: Path) -> list[Path]:
    """The folders outside the analysis from which Python would import a name."""
    top = dotted.partition(".")[0]
    if not top.isidentifier() or top in ("FLAF", "__main__"):
        return []
    spec = PathFinder.find_spec(top, [str(root)])
    if spec is not None and spec.origin:
        return []
    if (spec := spec_of_module(top)) is None:
        return []
    file = spec.origin if spec.has_location else None
    places = spec.submodule_search_locations or [file or ""]
    return [Path(place).parent for place in places if place and is_own(place)]
