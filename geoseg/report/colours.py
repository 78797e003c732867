"""Class colours that people with colour-blindness can tell apart, after Okabe, Ito and Tol."""

import re
from collections.abc import Sequence
from itertools import cycle

CORRECT, WRONG, UNSCORED = "#d9dde1", "#b2182b", "#7d8590"

# A class of one of these kinds has its colour in every report.
_BY_NAME = {
    "ground|terrain|road": "#ddcc77",
    "veg|(?<!s)tree": "#117733",
    "build|roof": "#d55e00",
    "water": "#88ccee",
    "vehicle|^cars?$": "#332288",
    "pole|tower": "#aa4499",
    "wire": "#000000",
    "other|unclassified": "#0072b2",
}
_SPARE = ("#44aa99", "#882255", "#e69f00", "#cc79a7", "#999933", "#56b4e9", "#f0e442")


def class_colours(names: Sequence[str]) -> list[str]:
    """Distinct for up to 15 classes."""
    colours: dict[int, str] = {}
    for pattern, colour in _BY_NAME.items():
        alike = (n for n, name in enumerate(names) if re.search(pattern, name, re.IGNORECASE))
        if (number := next((n for n in alike if n not in colours), None)) is not None:
            colours[number] = colour
    spare = cycle([*_SPARE, *(c for c in _BY_NAME.values() if c not in colours.values())])
    return [colours.get(number) or next(spare) for number in range(len(names))]
