"""Which points keep their code in a prediction."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from geoseg.io import PointCloud
from geoseg.io.points import has_code

_NEVER_CLASSIFIED, _UNCLASSIFIED = 0, 1  # ASPRS
_MAX_LISTED_CODES = 8


@dataclass(frozen=True)
class Keeping:
    """The rule for the points that a model can see. The others always keep their code.

    Args:
        codes: Codes that are kept.
        only: If not None, all other codes are kept.
        class_codes: The codes of the model's classes. If not None, the codes from
            `min_unknown_code` up that are not among them are kept.
    """

    codes: list[int]
    only: list[int] | None
    class_codes: list[int] | None
    min_unknown_code: int = _UNCLASSIFIED + 1

    def adapt_to_file(self, old_field: str, new_field: str, file_codes: np.ndarray) -> "Keeping":
        """The rule for a file with `file_codes` in `old_field`, whose classes go to `new_field`."""
        if old_field != new_field:  # No code is erased.
            return replace(self, class_codes=None)
        # In other schemes than ASPRS, 1 is a class, unless no higher code shows any labelling.
        if old_field != "classification" and file_codes.max(initial=0) > _UNCLASSIFIED:
            return replace(self, min_unknown_code=_NEVER_CLASSIFIED + 1)
        return self

    def get_mask(self, cloud: PointCloud, field: str) -> np.ndarray:
        """Which points keep their code in `field`."""
        mask = has_code(cloud, field, self.codes)
        if self.only is not None:
            return mask | ~has_code(cloud, field, self.only)
        if self.class_codes is None or (labels := cloud.fields.get(field)) is None:
            return mask
        return mask | self.get_unknown_mask(labels)

    def get_unknown_mask(self, labels: np.ndarray) -> np.ndarray:
        """Which `labels` are kept because the model has no class for them."""
        if self.class_codes is None or self.only is not None or labels.dtype.kind not in "iuf":
            return np.zeros(len(labels), bool)
        mask = (labels >= self.min_unknown_code) & ~np.isin(labels, self.class_codes)
        return mask & get_integer_mask(labels)


def get_integer_mask(labels: np.ndarray) -> np.ndarray:
    """Which numeric `labels` can be codes. NaN and fractions cannot."""
    if labels.dtype.kind != "f":
        return np.ones(len(labels), bool)
    return (labels == np.floor(labels)) & (np.abs(labels) < 2.0**63)


def describe_kept_codes(counts: Counter[int]) -> str:
    """How many points kept their code, with the counts of the most frequent codes."""
    listed = [f"{count:,} of code {code}" for code, count in counts.most_common(_MAX_LISTED_CODES)]
    rest = ", ..." if len(counts) > _MAX_LISTED_CODES else ""
    return f"{counts.total():,} kept their class ({', '.join(listed)}{rest})"
