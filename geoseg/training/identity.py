"""Compare a stored run or study with the present one."""

from collections.abc import Mapping
from typing import Any

from geoseg.io.labels import ASPRS_NAMES


def find_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """The sorted keys whose values differ. `classes` holds a list of names and one of codes."""
    old, new = ({**each, "classes": _normalize(*each["classes"])} for each in (stored, current))
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))


def _normalize(names: list[str], codes: list[list[int]]) -> list[tuple[str | None, list[int]]]:
    """Omit generated names, since geoseg 0.1.0 gave ASPRS names to the codes of any format."""
    return [
        (None if name in (ASPRS_NAMES.get(group[0]), f"class_{group[0]}") else name, group)
        for name, group in zip(names, codes, strict=True)
    ]
