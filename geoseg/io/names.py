"""One spelling for each field, whichever program wrote the file."""

import re
from collections import Counter
from collections.abc import Iterable

AXES = ("x", "y", "z")
COLOURS = ("red", "green", "blue")
# The columns of a PTS file, by their number.
PTS_COLUMNS = {3: AXES, 4: (*AXES, "intensity"), 7: (*AXES, "intensity", *COLOURS)}

_LAS_NAMES = (
    "return_number",
    "number_of_returns",
    "scan_direction_flag",
    "edge_of_flight_line",
    "scan_angle",
    "scan_angle_rank",
    "scanner_channel",
    "key_point",
    "user_data",
    "point_source_id",
    "gps_time",
)
# Fields whose values are numbers by convention, so that a stray word in one is an error.
NUMERIC_FIELDS = frozenset(
    (*_LAS_NAMES, *COLOURS, "intensity", "reflectance", "remission", "echo", "num_echos")
) | {"classification", "label", "class"}
_ALIASES = {name.replace("_", ""): name for name in _LAS_NAMES} | {
    "r": "red",
    "g": "green",
    "b": "blue",
}


def field_name(raw: str) -> str:
    """The key of a field in `PointCloud.fields`: `scalar_ReturnNumber` gives `return_number`."""
    name = re.sub(r"^(\s|/|scalar[_\s])+", "", raw.lower())
    name = "_".join(name.split())
    return _ALIASES.get(name, name)


def field_names(raw_names: Iterable[str]) -> list[str]:
    """A distinct key for each of a file's fields; a repeated name gains `_2`, `_3`, ..."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, raw in enumerate(raw_names, start=1):
        name = stem = field_name(raw) or f"column_{position}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = None
    return list(names)
