"""The settings of a plot. It imports no physics library, so that the driver can build them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Annotated, Literal

from FLAF.errors import ConfigError
from FLAF.physics.histograms.settings import Overlap, View

#: Maps and efficiencies show the first signals only, since a scan can have hundreds.
MAX_SIGNALS = 3


@dataclass(frozen=True)
class PlotsSection:
    """`plots` in global.yaml."""

    label: str = "Private work"
    formats: tuple[Literal["png", "pdf", "svg"], ...] = ("png", "pdf")
    #: Whether to stack the signals on the backgrounds, or the names of those to stack.
    stack_signals: bool | tuple[str, ...] = False
    #: The caption to print for a category, a region, or a pair of the two.
    category_titles: dict[str, str] = field(default_factory=dict)
    #: The systematics to draw against the nominal: for all backgrounds, or for the named processes.
    systematics: tuple[str, ...] | dict[str, tuple[str, ...] | None] = ()

    def __post_init__(self) -> None:
        if not self.formats or len(set(self.formats)) < len(self.formats):
            raise ValueError("formats takes one or more of png, pdf and svg, each once.")


@dataclass(frozen=True)
class Style:
    """How a process is drawn. Without a colour it takes one from the CMS palette."""

    process: str
    title: str
    role: Literal["data", "background", "signal"]
    colour: str | None = None
    #: Whether a signal is part of the stack and of the prediction.
    stacked: bool = False

    always_fingerprinted = "colour"


@dataclass(frozen=True)
class Heading:
    """The line above a figure: "CMS <label>" on the left, `luminosity` on the right."""

    label: Annotated[str, "`plots.label`"] = PlotsSection.label
    luminosity: Annotated[str, "`plots.label`, `luminosity`, `energy` or `simulated_toys`"] = ""
    toys: Annotated[bool, "`simulated_toys`"] = False

    always_fingerprinted = "label luminosity toys"


@dataclass(frozen=True)
class PlotSettings:
    """One variable, drawn once for each category in `views`. Backgrounds stack from the top."""

    views: Annotated[
        dict[str, View], "x_rebin or blinding in plot/histograms.yaml, `overflow` or the categories"
    ]
    styles: Annotated[
        tuple[Style, ...], "a process, or its name, colour or `to_plot` in processes.yaml"
    ]
    heading: Heading = Heading()
    x_title: Annotated[str | None, "{} in plot/histograms.yaml"] = None
    y_title: Annotated[str | None, "{} in plot/histograms.yaml"] = None
    log_x: Annotated[bool, "use_log_x in plot/histograms.yaml"] = False
    log_y: Annotated[bool, "use_log_y in plot/histograms.yaml"] = False
    max_y_sf: Annotated[float | None, "{} in plot/histograms.yaml"] = None
    divide_by_bin_width: Annotated[bool, "{} in plot/histograms.yaml"] = False
    signal_scale: Annotated[float | Literal["bkg"], "`signal_plot_scale`"] = 1.0
    #: Printed in the frame, after the histograms' own notes.
    notes: Annotated[tuple[str, ...], "the selection, `to_plot` or `simulated_toys`"] = ()
    overlaps: tuple[Overlap, ...] = ()
    #: The captions of the categories that have one other than their name.
    titles: Annotated[dict[str, str], "`plots.category_titles`"] = field(default_factory=dict)
    #: If set, the plot compares this systematic with the nominal, for the sum of `styles`.
    systematic: Annotated[str, "`plots.systematics`"] = ""
    #: For a two-dimensional variable: whether the colour scale is logarithmic.
    log_z: Annotated[bool, "use_log_z in plot/histograms.yaml"] = False

    always_fingerprinted = (
        "heading x_title y_title log_x log_y max_y_sf divide_by_bin_width signal_scale notes "
        "overlaps"
    )

    def styles_of(self, role: str, processes: Container[str]) -> list[Style]:
        """Return the styles of data, backgrounds or signals, for those among `processes`."""
        return [one for one in self.styles if one.role == role and one.process in processes]


def check_log_axis(variable: str, edges: Sequence[float], axis: str = "x") -> None:
    """Raise ConfigError if a logarithmic axis cannot show all these bins."""
    if edges[1] <= 0:
        raise ConfigError(
            f"plot/histograms.yaml: {variable}: use_log_{axis} would hide the bins below zero. "
            f"Remove it, or start {axis}_rebin at zero or above."
        )


def luminosity_label(eras: Sequence[tuple[float, float | None]]) -> str:
    """Return the heading's luminosity text from each era's (1/pb, TeV), summed per energy."""
    terms = []
    for energy in dict.fromkeys(energy for _, energy in eras):
        total = fsum(luminosity for luminosity, of in eras if of == energy)
        value, unit = (total / 1000, "fb") if total >= 100 else (total, "pb")
        amount = f"{value:.3g}" if value < 999.5 else f"{value:.0f}"
        terms.append(f"{amount} {unit}$^{{-1}}$" + (f" ({energy:g} TeV)" if energy else ""))
    return " + ".join(terms)
