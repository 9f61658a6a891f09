"""The fixes of FLAF that change a producer's results, and which producers each one affects.

A fingerprint covers the analyst's code, and not FLAF's. So each fix that changes results has a
function here, which tells from a producer's code and files whether it is affected. If so, its
tuples get a new revision and are made again. All other tuples stay fresh.
"""

import ast
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_TRIGGERS = re.compile(r"(?i)(?<![a-z0-9])(HLT|L1|DST)(?![a-z0-9])")
_FALLBACK = re.compile(r"except(:|.*(AttributeError|KeyError|LookupError|Exception))")
# A file's first corrections tell what kind it is, and a large file is slow to unpack.
_HEAD_BYTES = 2**18


@dataclass(frozen=True)
class ProducerCode:
    """A producer's modules and the files that it names, as it runs on data or on simulation."""

    modules: tuple[Path, ...]
    files: tuple[Path, ...]
    is_data: bool
    reads_nanoaod: bool

    def revision(self) -> int:
        """Return 1 if no fix affects this producer, and another number for each set of fixes."""
        return 1 + sum(2**number for number, affects in enumerate(FIXES) if affects(self))

    def nodes(self, pattern: bytes) -> Iterator[ast.AST]:
        """Yield the syntax of the modules whose text matches `pattern`."""
        for content in self._contents:
            if re.search(pattern, content):
                yield from ast.walk(ast.parse(content))

    def uses(self, name: str) -> bool:
        """Tell whether the code has a function, an attribute or a keyword argument of this name."""
        fields = ("id", "attr", "arg", "name")
        nodes = self.nodes(name.encode())
        return any(getattr(node, field, None) == name for node in nodes for field in fields)

    def corrections_match(self, pattern: bytes, length: int = -1) -> bool:
        """Tell whether the first `length` bytes of any JSON file, unpacked, hold `pattern`."""
        for path in (one for one in self.files if one.name.endswith((".json", ".json.gz"))):
            try:
                with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                    if re.search(pattern, file.read(length)):
                        return True
            except (OSError, EOFError, zlib.error):
                continue  # the producer reports a damaged file, if it reads it
        return False

    @cached_property
    def _contents(self) -> list[bytes]:
        return [path.read_bytes() for path in self.modules]


def _probes_triggers(producer: ProducerCode) -> bool:
    """0.1.0 said yes whenever `hasattr` and its like asked if a trigger exists."""
    for node in producer.nodes(rb"[gh]..attr|except") if producer.reads_nanoaod else ():
        match node:
            case ast.Call(func=ast.Name(id="hasattr"), args=[_, _] as asked):
                pass
            case ast.Call(func=ast.Name(id="getattr"), args=[*asked, _]) if len(asked) == 2:
                pass
            case ast.Try() if any(map(_FALLBACK.match, map(ast.unparse, node.handlers))):
                reads = ast.Attribute | ast.Subscript
                asked = [part for part in ast.walk(node) if isinstance(part, reads)]
            case _:
                continue
        if any(_TRIGGERS.search(ast.unparse(part)) for part in asked):
            return True
    return False


def _calibrates_run3_jets(producer: ProducerCode) -> bool:
    """0.1.0 lacked JME's rules for smearing in Run 3, and for the residual in the data of 2024."""
    years = rb"24" if producer.is_data else rb"2[2-9]"
    season = rb"(?:Spring|Summer|Fall|Autumn|Winter)"
    tag = rb'"%b(?:%b(?!UL)|\d\dPrompt%b)\w*_AK\d' % (season, years, years)
    return producer.uses("calibrate_jets") and producer.corrections_match(tag, _HEAD_BYTES)


def _may_clamp_runs(producer: ProducerCode) -> bool:
    """With `clamp=True`, 0.1.0 gave an unknown run the corrections of the nearest one."""
    run_input = rb'(?i)"name":\s*"run_?(?:number|nb)?"'
    return producer.is_data and producer.uses("clamp") and producer.corrections_match(run_input)


def _misspells_a_variation(producer: ProducerCode) -> bool:
    """0.1.0 used a correction's `default` for a variation that its JSON file does not list."""
    for node in producer.nodes(rb"variations"):
        match node:
            case ast.keyword("variations", ast.Tuple([_, *varied]) | ast.List([_, *varied])):
                keys = (str(one.value) for one in varied if isinstance(one, ast.Constant))
                patterns = (rb'"key":\s*"%b"' % re.escape(key.encode()) for key in keys)
                if not all(map(producer.corrections_match, patterns)):
                    return producer.corrections_match(rb'"default":(?!\s*null)')
    return False


def _varies_pdf_later(producer: ProducerCode) -> bool:
    """0.1.0 had a wrong `lhe_pdf`. For the AnaTuples, which are expensive, see `old_tuples`."""
    return not producer.reads_nanoaod and not producer.is_data and producer.uses("lhe_pdf")


def _reads_the_weight(producer: ProducerCode) -> bool:
    """In 0.1.0, a function of the tuple's `weight` did not follow that weight's variations."""
    nodes = [] if producer.reads_nanoaod or producer.is_data else list(producer.nodes(rb"weight"))
    # `producer.weight` is always called or used as a decorator.
    called = {getattr(node, "func", None) for node in nodes}
    called.update(one for node in nodes for one in getattr(node, "decorator_list", ()))
    for node in nodes:
        match node:
            case ast.Attribute(attr="weight") | ast.Subscript(slice=ast.Constant("weight")):
                if node not in called:
                    return True
    return False


#: A fix's position is part of the revision, so new ones go at the end.
FIXES: tuple[Callable[[ProducerCode], bool], ...] = (
    _probes_triggers,
    _calibrates_run3_jets,
    _may_clamp_runs,
    _misspells_a_variation,
    _varies_pdf_later,
    _reads_the_weight,
)
