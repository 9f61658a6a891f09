"""Finds and reads the histograms that the `shapes` lines of a datacard name."""

import re
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from FLAF.physics.statistics.cards.grammar import CardText, Line
from FLAF.physics.statistics.model import Bins

_STORAGE = {"TH1D": ">f8", "TH1F": ">f4", "TH1I": ">i4"}
_BYTE_COUNT_MASK = 0x3FFFFFFF


class ShapeFiles(ExitStack):
    """The open shape files of one card. A relative file name starts at the card's folder."""

    def __init__(self, card: CardText, mass: str | None, paths: Mapping[str, Path]) -> None:
        super().__init__()
        self._card, self._mass, self._paths = card, mass, paths
        self._files: dict[str, Any] = {}
        self._folders: dict[tuple[str, str], Any] = {}

    def line_of(self, channel: str, process: str) -> Line | None:
        """Returns the most specific `shapes` line that applies, or None for a counting channel."""
        for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
            if line := self._card.shapes.get(key):
                return None if line.words[3] == "FAKE" else line
        if self._card.shapes:
            self._card.header["shapes"].refuse(
                f"no shapes line covers {process} in {channel}. For a counting channel, add "
                f"`shapes * {channel} FAKE`."
            )
        return None

    def nominal(self, line: Line, channel: str, process: str) -> tuple[Bins, Bins, Bins]:
        """Returns the edges, contents and variances of a histogram, without its flow bins."""
        key, where = self._find(line, channel, process, None)
        if key is None:
            line.refuse(f"there is no histogram {where}.")
        try:
            histogram = key.get()
        except Exception as error:
            line.refuse(f"cannot read {where}: {error}")
        values, variances = (
            np.array(x, float) for x in (histogram.values(), histogram.variances())
        )
        if not np.isfinite([values, variances]).all():
            line.refuse(f"{where} has a bin that is not a number.")
        return np.array(histogram.axis().edges(), float), values, np.abs(variances)

    def variation(
        self, line: Line, channel: str, process: str, systematic: str
    ) -> tuple[Bins | None, str]:
        """Returns a varied template's bins, or None if absent, and its location for messages."""
        key, where = self._find(line, channel, process, systematic)
        if key is None:
            return None, where
        # A card may have 100,000 of these, and uproot takes ten times as long to build each one.
        # The contents follow the TH1 base class, whose first word is its length.
        try:
            raw = key.get_uncompressed_chunk_cursor()[0].raw_data
            start = 10 + (struct.unpack_from(">I", raw, 6)[0] & _BYTE_COUNT_MASK)
            (count,) = struct.unpack_from(">i", raw, start)
            cells = np.frombuffer(raw, _STORAGE[key.fClassName], count, start + 4)
        except Exception as error:
            line.refuse(f"cannot read {where}: {error}")
        return cells[1:-1].astype(float), where

    def _find(
        self, line: Line, channel: str, process: str, systematic: str | None
    ) -> tuple[Any, str]:
        if systematic and len(line.words) < 6:
            return None, f"for {systematic}: line {line.number} has no pattern with $SYSTEMATIC"
        words = {"CHANNEL": channel, "PROCESS": process, "SYSTEMATIC": systematic}
        file, name = (self._filled(line, line.words[n], words) for n in (3, 5 if systematic else 4))
        if ":" in name:
            line.refuse(f"{name} is in a RooFit workspace. FLAF fits only TH1 histograms.")
        where = f"{name} in {file}"
        folder, _, name = name.rpartition("/")
        try:
            if (file, folder) not in self._folders:
                top = self._open(line, file)
                self._folders[file, folder] = top[folder] if folder.strip("/") else top
            key = self._folders[file, folder].key(name)
        except uproot.KeyInFileError:
            return None, where
        if key.fClassName not in _STORAGE:
            line.refuse(f"{where} is a {key.fClassName}. FLAF fits only TH1D, TH1F and TH1I.")
        return key, where

    def _filled(self, line: Line, pattern: str, words: dict[str, str | None]) -> str:
        for word, value in (*words.items(), ("MASS", self._mass)):
            if value is not None:
                pattern = pattern.replace(f"${word}", value)
        if left := re.search(r"\$[A-Za-z]*", pattern):
            hint = (
                "Give it with --mass." if left[0] == "$MASS" else "FLAF does not replace it here."
            )
            line.refuse(f"{left[0]} has no value. {hint}")
        return pattern

    def _open(self, line: Line, file: str) -> Any:
        if file not in self._files:
            path = self._paths.get(file, self._card.path.parent / file)
            try:
                opened = uproot.open(path, handler=uproot.MemmapSource, object_cache=None)
            except Exception as error:
                reason = "it does not exist" if not path.exists() else str(error).splitlines()[0]
                line.refuse(f"cannot open the ROOT file {path}: {reason}.")
            self._files[file] = self.enter_context(opened)
        return self._files[file]
