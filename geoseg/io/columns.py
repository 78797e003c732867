"""Which columns of a table are the axes, and in what units, according to their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

from geoseg.io.names import AXES, field_name, field_names

# Synonyms, best first. x and y come from one system: the first for which both are named.
_CARTESIAN = ("x",), ("y",)
_COMPASS = (
    ("easting", "eastings", "east", "rechtswert", "ost", "est", "este", "e"),
    ("northing", "northings", "north", "hochwert", "nord", "norte", "n"),
)
_GEOGRAPHIC = ("longitude", "lon", "long", "lng"), ("latitude", "lat")
_SYSTEMS = _CARTESIAN, _COMPASS, _GEOGRAPHIC
_VERTICAL = (
    *("z", "elevation", "elev", "el", "rl", "altitude", "alt", "height", "hgt", "ht"),
    *("höhe", "hoehe", "cota", "kote", "h", "up", "u", "level"),
)
_AXIS_WORDS = {
    word for words in (*_CARTESIAN, *_COMPASS, *_GEOGRAPHIC, _VERTICAL) for word in words
}
# Only these name an axis beside unknown words, as in `Easting_NAD83` or `Ortho Height`.
_DISTINCTIVE_WORDS = {
    "easting",
    "northing",
    "longitude",
    "latitude",
    "elevation",
    "altitude",
    "height",
}
_UNIT_WORDS = {
    "m": {"m", "meter", "meters", "metre", "metres"},
    "us-ft": {"usft", "ftus", "sft", "usfeet"},
    "ft": {"ft", "ift", "feet", "foot"},
    **{
        unit: {unit, *(f"{prefix}met{ending}" for ending in ("er", "ers", "re", "res"))}
        for unit, prefix in (("km", "kilo"), ("cm", "centi"), ("mm", "milli"))
    },
    "deg": {"deg", "degree", "degrees", "dd"},
}
_FILLER_WORDS = {
    *("point", "pt", "pos", "position", "coord", "coords", "coordinate", "coordinates"),
    *("utm", "grid", "scalar", "in", "us", "survey", "intl", "decimal"),
}.union(*_UNIT_WORDS.values())
# A column with one of these describes an axis without being one.
_STATISTIC_WORDS = {
    *("std", "stddev", "sd", "sigma", "error", "err", "rms", "accuracy", "precision"),
    *("normal", "delta", "offset", "antenna", "instrument", "target", "min", "max"),
}
# A wider table has room for both the coordinates and another vector, such as `vx,vy,vz`.
_MAX_AFFIXED_COLUMNS = 5
_MAX_NAME_LENGTH = 64
_AFFIXED_VERTICAL = re.compile(r"(z|elev|alt)([\W_\d].*)")


class _AxisName(NamedTuple):
    word: str
    has_unknown_words: bool
    is_decorated: bool  # By a unit or a filler word.


@dataclass(frozen=True)
class Columns:
    """The `raw_names` of a table's columns, and the index of each axis that they identify."""

    raw_names: tuple[str, ...]
    axis_indices: dict[str, int]
    is_geographic: bool = False

    @classmethod
    def parse(cls, raw_names: Sequence[str]) -> Self:
        """Identify the axes. One that no column names, or that two name equally, is left out."""
        columns = cls._parse_words(raw_names)
        if columns.has_all_axes or len(raw_names) > _MAX_AFFIXED_COLUMNS:
            return columns
        bracketed = cls._parse_words(_bracket_affixes(raw_names))
        is_gain = columns.axis_indices.items() < bracketed.axis_indices.items()
        return bracketed if is_gain else columns

    @classmethod
    def _parse_words(cls, raw_names: Sequence[str]) -> Self:
        parsed = {i: name for i, raw in enumerate(raw_names) if (name := _parse_axis_name(raw))}

        def find_column(synonyms: Sequence[str]) -> int | None:
            ranked = sorted(
                ((name.has_unknown_words, synonyms.index(name.word), name.is_decorated), index)
                for index, name in parsed.items()
                if name.word in synonyms
            )
            best = [index for rank, index in ranked if rank == ranked[0][0]]
            return best[0] if len({field_name(raw_names[index]) for index in best}) == 1 else None

        pairs = [[find_column(synonyms) for synonyms in system] for system in _SYSTEMS]
        pair = min(pairs, key=lambda indices: indices.count(None))
        found = zip(AXES, [*pair, find_column(_VERTICAL)], strict=True)
        indices = {axis: index for axis, index in found if index is not None}
        return cls(tuple(raw_names), indices, pair is pairs[-1])

    def __len__(self) -> int:
        return len(self.raw_names)

    @property
    def has_all_axes(self) -> bool:
        return len(self.axis_indices) == len(AXES)

    @property
    def is_plain(self) -> bool:
        """Whether the axes are named exactly x, y and z."""
        names = [field_name(self.raw_names[index]) for index in self.axis_indices.values()]
        return sorted(names) == list(AXES)

    def get_field_names(self) -> list[str]:
        """Return a distinct name for each column, with x, y and z for the axes."""
        others = [i for i in range(len(self)) if i not in self.axis_indices.values()]
        raw_names = [self.raw_names[i].strip() or f"column_{i + 1}" for i in others]
        names = dict(zip(others, field_names([*AXES, *raw_names])[len(AXES) :], strict=True))
        names |= {index: axis for axis, index in self.axis_indices.items()}
        return [names[index] for index in range(len(self))]

    def get_unit_names(self) -> list[str | None]:
        """Return the unit that x, y and z each state, spelled as for `--units`."""
        x, y, z = (_parse_unit(self.raw_names[self.axis_indices[axis]]) for axis in AXES)
        default = "deg" if self.is_geographic else None
        return [x or default, y or default, z]

    def add_unit_row(self, cells: Sequence[str]) -> Self:
        """Return these columns with the axes' units from `cells`, a row such as `m,m,ft`."""
        raw_names = list(self.raw_names)
        for index in self.axis_indices.values():
            if len(cells) == len(self) and _parse_unit(cells[index]):
                raw_names[index] += f" ({cells[index]})"
        return replace(self, raw_names=tuple(raw_names))

    def fill_from(self, other: Self) -> Self | None:
        """Return these axes, with the missing ones and all other names from `other`.

        Returns None unless `other` is as wide and has an axis in each of these axes' columns.
        """
        own_indices, other_indices = set(self.axis_indices.values()), other.axis_indices.values()
        if len(other) != len(self) or not (other.has_all_axes and own_indices <= {*other_indices}):
            return None
        missing_axes = [axis for axis in AXES if axis not in self.axis_indices]
        free_indices = [index for index in other_indices if index not in own_indices]
        indices = self.axis_indices | dict(zip(missing_axes, free_indices, strict=True))
        raw_names = list(other.raw_names)
        for index in own_indices:
            if _parse_unit(self.raw_names[index]):
                raw_names[index] = self.raw_names[index]
        return type(self)(tuple(raw_names), indices, self.is_geographic or other.is_geographic)


def _split_words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[xyz])(?=coord))", " ", text)
    return re.findall(r"[^\W_]+", spaced.lower())


def _bracket_affixes(raw_names: Sequence[str]) -> list[str]:
    """Rewrite `Y_L93,X_L93,Z_NGF` as `y (_l93),x (_l93),z (_ngf)`, and `py,px,pz` likewise.

    An unknown affix qualifies x and y only if exactly one pair of names shares it.
    """
    names = [name.strip().lower()[:_MAX_NAME_LENGTH] for name in raw_names]
    # By the name of x. Of several matches in one name, the first counts.
    pairs = dict[str, tuple[str, str, str, str]]()
    for x_words, y_words in _SYSTEMS:
        for name, x_word in product(names, x_words):
            for found in re.finditer(x_word, name):
                prefix, suffix = name[: found.start()], name[found.end() :]
                for y_word in y_words:
                    if prefix + y_word + suffix in names:
                        pairs.setdefault(name, (prefix, suffix, x_word, y_word))
    vertical_matches = filter(None, map(_AFFIXED_VERTICAL.fullmatch, names))
    replacements = {found[0]: f"{found[1]} ({found[2]})" for found in vertical_matches}
    if len(pairs) == 1:
        ((prefix, suffix, *words),) = pairs.values()
        for word in (*words, *_VERTICAL) if prefix or suffix else ():
            replacements[prefix + word + suffix] = f"{word} ({prefix} {suffix})"
    return [replacements.get(name, raw) for name, raw in zip(names, raw_names, strict=True)]


@lru_cache(1024)
def _parse_axis_name(raw_name: str) -> _AxisName | None:
    words = [word for word in _split_words(raw_name) if word not in _FILLER_WORDS]
    axis_words = [word for word in words if word in _AXIS_WORDS]
    # A word overrides a letter, as in `X (North)` or `Latitude (N)`.
    named = {word for word in axis_words if len(word) > 1} or set(axis_words)
    if len(named) != 1 or not _STATISTIC_WORDS.isdisjoint(words):
        return None
    (word,) = named
    # Unknown words in brackets, as in `Z (NAVD88)`, qualify the name before them.
    stem = set(_split_words(re.split(r"[(\[]", raw_name)[0])) - _FILLER_WORDS
    is_known_stem = bool(stem) and stem <= _AXIS_WORDS and (len(word) > 1 or stem == {word})
    if not (is_known_stem or word in _DISTINCTIVE_WORDS & stem):
        return None
    return _AxisName(word, len(words) > len(axis_words), field_name(raw_name) != word)


def _parse_unit(text: str) -> str | None:
    words = set(_split_words(text))
    unit = next((unit for unit, synonyms in _UNIT_WORDS.items() if words & synonyms), None)
    return "us-ft" if unit == "ft" and words & {"us", "survey"} else unit
