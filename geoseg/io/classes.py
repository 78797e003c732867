"""Classes, and the codes that stand for them in files."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from geoseg.errors import InputError
from geoseg.io.labels import ASPRS_NAMES

UNSCORED = -1
MOST_CLASSES = 256


@dataclass(frozen=True)
class Classes:
    """Class `i` is called `names[i]`, is read from any of `codes[i]`, written as the first."""

    names: list[str]
    codes: list[list[int]]

    def __post_init__(self) -> None:
        for name, group in zip(self.names, self.codes, strict=True):
            if not group or any(abs(code) >= 2**63 for code in group):
                raise InputError(f"--classes gives '{name}' {group}; list its 64-bit integer codes")
        uses = Counter(code for group in self.codes for code in set(group))
        for code, count in uses.items():
            if count > 1:
                raise InputError(f"--classes lists code {code} in {count} classes; keep it in one")

    @classmethod
    def from_mapping(cls, groups: Mapping[str, list[int] | int], fewest: int = 2) -> Self:
        try:
            codes = [
                [operator.index(code) for code in np.ravel(group).tolist()]
                for group in groups.values()
            ]
        except (AttributeError, TypeError) as error:
            raise InputError(f"classes is {groups!r}; map each name to integer codes") from error
        if not fewest <= len(codes) <= MOST_CLASSES:
            raise InputError(
                f"--classes names {len(codes)}; give {fewest} to {MOST_CLASSES} classes"
            )
        return cls([str(name) for name in groups], codes)

    @classmethod
    def from_codes(cls, codes: Iterable[int]) -> Self:
        """One class for each code, under its ASPRS name where it has one."""
        return cls.from_mapping(
            {ASPRS_NAMES.get(code, f"class_{code}"): code for code in sorted(codes)}
        )

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """The class number of each code, or `UNSCORED` for a code that is not listed."""
        pairs = sorted((code, number) for number, group in enumerate(self.codes) for code in group)
        known, numbers = np.array(pairs, np.int64).T
        at = np.searchsorted(known, codes).clip(max=len(known) - 1)
        return np.where(known[at] == codes, numbers[at], UNSCORED).astype(np.int16)

    @property
    def written_codes(self) -> list[int]:
        return [group[0] for group in self.codes]
