"""Where files keep their labels, and what the standard codes mean."""

from collections.abc import Container

from geoseg.io.names import field_name

_LABEL_FIELDS = ("classification", "label", "class")
# LAS 1.4 R15, table 17.
ASPRS_NAMES = {
    0: "never_classified",
    1: "unclassified",
    2: "ground",
    3: "low_vegetation",
    4: "medium_vegetation",
    5: "high_vegetation",
    6: "building",
    7: "low_noise",
    9: "water",
    10: "rail",
    11: "road_surface",
    13: "wire_guard",
    14: "wire_conductor",
    15: "transmission_tower",
    16: "wire_connector",
    17: "bridge_deck",
    18: "high_noise",
    19: "overhead_structure",
    20: "ignored_ground",
    21: "snow",
    22: "temporal_exclusion",
}


def label_field_of(fields: Container[str], named: str | None) -> str:
    """The field that holds, or is to receive, the labels of a file with `fields`."""
    if named is not None:
        return field_name(named)
    return next((name for name in _LABEL_FIELDS if name in fields), _LABEL_FIELDS[0])
