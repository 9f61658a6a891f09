"""ROOT's colour names as hexadecimal colours."""

import re

# ROOT's colours 0 to 10, in short hexadecimal form: "f00" is #ff0000.
_BASIC = "fff 000 f00 0f0 00f ff0 f0f 0ff 5d5 55d fff"
# For kRed-10 to kRed+4 and the like: the digit of the hue's own RGB channels, then of the others.
_SHADES = "fc f9 c9 f6 c6 96 f3 c3 93 63 f0 c0 90 60 30"
_PURE = {
    "kRed": (632, (0, 1, 1)),
    "kGreen": (416, (1, 0, 1)),
    "kBlue": (600, (1, 1, 0)),
    "kYellow": (400, (0, 0, 1)),
    "kMagenta": (616, (0, 1, 0)),
    "kCyan": (432, (1, 0, 0)),
}
# Each name's ROOT number, and its colours at the offsets -9 to +10.
_MIXED = {
    "kOrange": (800, "fc9 c96 963 960 c93 fc6 f90 fc3 c90 fc0 "
                     "f93 c60 630 930 c63 f96 f60 f63 c30 f30"),
    "kSpring": (820, "9f3 6c0 360 390 6c3 9f6 6f0 6f3 3c0 3f0 "
                     "cf9 9c6 693 690 9c3 cf6 9f0 cf3 9c0 cf0"),
    "kTeal": (840, "9fc 6c9 396 096 3c9 6fc 0f6 3fc 0c9 0fc "
                   "3f9 0c6 063 093 3c6 6f9 0f9 3f6 0c3 0f3"),
    "kAzure": (860, "9cf 69c 369 039 36c 69f 06f 36f 03c 03f "
                    "39f 06c 036 069 39c 6cf 09f 3cf 09c 0cf"),
    "kViolet": (880, "c9f 96c 639 609 93c c6f 90f c3f 90c c0f "
                     "93f 60c 306 309 63c 96f 60f 63f 30c 30f"),
    "kPink": (900, "f39 c06 603 903 c36 f69 f06 f36 c03 f03 "
                   "f9c c69 936 906 c39 f6c f09 c09 f3c f09"),
}  # fmt: skip
NAMES = {"kWhite": 0, "kBlack": 1, "kGray": 920} | {
    name: number for name, (number, _) in (_PURE | _MIXED).items()
}


def _numbered() -> dict[int, str]:
    colours = dict(enumerate(_BASIC.split())) | dict(enumerate(["ccc", "999", "666", "333"], 920))
    for number, channels in _PURE.values():
        for at, shade in enumerate(_SHADES.split(), number - 10):
            colours[at] = "".join(shade[channel] for channel in channels)
    for number, shades in _MIXED.values():
        colours |= dict(enumerate(shades.split(), number - 9))
    return {number: "#" + "".join(2 * digit for digit in rgb) for number, rgb in colours.items()}


_NUMBERED = _numbered()


def root_colour(text: str) -> str | None:
    """Return the colour that `kAzure+7`, `ROOT.kRed - 4` or `867` names, if ROOT has it."""
    match = re.fullmatch(
        r"(?:ROOT\.)?(k[A-Za-z]+|[0-9]{1,4})([+-][0-9]{1,3})?", text.replace(" ", "")
    )
    if match is None:
        return None
    base = int(match[1]) if match[1].isdigit() else NAMES.get(match[1])
    return None if base is None else _NUMBERED.get(base + int(match[2] or 0))
