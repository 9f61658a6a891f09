"""What all figures share: the CMS style, the heading, the colours, and saving."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from math import dist
from pathlib import Path
from typing import Any

import matplotlib
import mplhep
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import is_color_like, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

from FLAF.errors import ConfigError, suggest
from FLAF.physics.plots.colours import NAMES, root_colour
from FLAF.physics.plots.markup import FORMULAS, typeset
from FLAF.physics.plots.settings import Heading, Style

# Petroff's ten colours, which stay distinct with a colour vision deficiency.
_PALETTE = "#3f90da #ffa90e #bd1f01 #94a4a2 #832db6 #a96b59 #e76300 #b9ac70 #717581 #92dadd"
# For the signal lines that the palette has no colour left for.
_LINE_COLOURS = "#ff0000 #0000ff #008a00 #ff00ff #004d4d #5c2e00"
_DOTS_PER_INCH = 100


class PlotFigure(Figure):
    """A figure that typesets each formula once per process, not again for every file."""

    def __init__(self, figsize: tuple[float, float]) -> None:
        super().__init__(figsize=figsize, dpi=_DOTS_PER_INCH)
        canvas: Any = FigureCanvasAgg(self)
        canvas.get_renderer().mathtext_parser = FORMULAS

    def draw(self, renderer: Any) -> None:
        # The PDF and SVG renderers are made anew for each file, and keep their parser here.
        renderer._text2path.mathtext_parser = FORMULAS
        super().draw(renderer)


@contextmanager
def cms_style() -> Iterator[None]:
    """Set the style in which to build and save a figure, as a `with` block or a decorator."""
    # The second family has the symbols that the CMS font lacks.
    fonts = ["TeX Gyre Heros", "DejaVu Sans"]
    # A fixed place for the unused title spares matplotlib from measuring the axes.
    own = {"font.family": fonts, "text.usetex": False, "axes.titley": 1.0}
    with matplotlib.rc_context(mplhep.style.CMS | own):
        yield


def draw_heading(axes: Axes, heading: Heading) -> None:
    """Draw "CMS", the label and the luminosity above the frame, shrunk if they would overlap."""
    label = "Simulated toys" if heading.toys else heading.label
    above = {"textcoords": "offset points", "va": "baseline", "annotation_clip": False}
    cms = axes.annotate("CMS", (0, 1), (0, 9), "axes fraction", weight="bold", size=33, **above)  # type: ignore[arg-type]
    left = axes.annotate(typeset(label), (1, 1), (8, 9), (cms, "axes fraction"), **above)  # type: ignore[arg-type]
    left.set(style="italic", size=25)
    right = axes.annotate(heading.luminosity, (1, 1), (0, 9), "axes fraction", **above)  # type: ignore[arg-type]
    right.set(horizontalalignment="right", size=24)
    shrink_to_fit([left, right], axes.bbox.width * 0.96 - cms.get_window_extent().width)


def shrink_to_fit(texts: Sequence[Text], room: float) -> None:
    """Make the texts smaller if, end to end, they are longer than `room` pixels."""
    length = sum(max(text.get_window_extent().size) for text in texts)
    if length > room:
        for text in texts:
            text.set_fontsize(float(text.get_fontsize()) * room / length)


def colours_of(styles: Sequence[Style]) -> dict[str, str]:
    """Map each process to its configured colour, or else to a palette colour unlike those."""
    chosen = {
        style.process: _colour(style.colour, style.process) for style in styles if style.colour
    }
    unused = [
        colour
        for colour in _PALETTE.split()
        if all(dist(to_rgb(colour), to_rgb(taken)) > 0.35 for taken in chosen.values())
    ]
    first = unused or _PALETTE.split()
    # With more processes than colours, lighter shades follow. A line would be hard to see in one.
    palette, strong = cycle([*first, *map(_lighter, first)]), cycle(_LINE_COLOURS.split())
    colours = dict(chosen)
    plain = (style for style in styles if style.role != "data" and not style.colour)
    for number, style in enumerate(plain):
        is_line = style.role == "signal" and not style.stacked
        colours[style.process] = next(strong if is_line and number >= len(first) else palette)
    return colours


def save(figure: Figure, targets: Iterable[Path]) -> None:
    """Save the figure to each target, in the format that its suffix names."""
    for target in targets:
        quick = {"pil_kwargs": {"compress_level": 3}} if target.suffix == ".png" else {}
        figure.savefig(target, dpi=_DOTS_PER_INCH, **quick)  # type: ignore[arg-type]


def _lighter(colour: str) -> str:
    red, green, blue = ((1 + part) / 2 for part in to_rgb(colour))
    return to_hex((red, green, blue))


def _colour(text: str, process: str) -> str:
    colour = root_colour(text) or text
    if not is_color_like(colour):
        raise ConfigError(
            f"processes.yaml: {process}: '{text}' is not a colour. Expected one of ROOT's colour "
            "wheel (kAzure+7) or of matplotlib ('#3f90da', tab:blue)." + suggest(text, NAMES)
        )
    return colour
