"""The classes of a new model, from the options and the label codes of its scans."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

from geoseg.data.cache import CachedFile, Summary
from geoseg.errors import InputError
from geoseg.io.classes import MOST_CLASSES, Classes
from geoseg.options import TrainOptions
from geoseg.progress import note

_MAX_LISTED_CODES = 40


def select_classes(
    files: Mapping[CachedFile, Summary], options: TrainOptions, inherited: Classes | None
) -> Classes:
    """Those of `options`, or else the `inherited` ones, or else one for each code in `files`."""
    codes = sorted({code for summary in files.values() for code in summary.codes})
    if options.classes is not None:
        classes = Classes.from_mapping(options.classes)
        if absent := _find_absent_classes(classes, codes):
            name, group = next(iter(absent.items()))
            raise InputError(
                f"{options.data}: class '{name}' {group} has no training points; drop it from "
                f"--classes, or give it one of the codes present ({_join_codes(codes)})"
            )
        return classes
    if inherited is not None:
        if absent := _find_absent_classes(inherited, codes):
            raise InputError(
                f"{options.data}: there are no training points of the model's {', '.join(absent)}; "
                f"give --classes for the codes present ({_join_codes(codes)})"
            )
        return inherited
    if not 2 <= len(codes) <= MOST_CLASSES:
        raise InputError(
            f"{options.data}: training needs 2 to {MOST_CLASSES} classes, but the labels have "
            f"{len(codes)} ({_join_codes(codes)}); use labelled scans, --label-field or --classes"
        )
    if all(file.has_asprs_codes for file in files):
        return Classes.from_codes(codes)
    return Classes.from_mapping({f"class_{code}": code for code in codes})


def log_unmatched_codes(classes: Classes, summaries: Iterable[Summary], is_given: bool) -> None:
    """Name the codes that have no class and, if `classes` `is_given`, those that have no point."""
    point_counts = Counter[int]()
    for summary in summaries:
        point_counts.update(dict(zip(summary.codes, summary.code_counts, strict=True)))
    listed = set(chain(*classes.codes))
    if is_given and (absent := sorted(listed - point_counts.keys())):
        note(f"No point has the codes {_join_codes(absent)} of --classes")
    if unscored := [code for code, _ in point_counts.most_common() if code not in listed]:
        fraction = sum(point_counts[code] for code in unscored) / point_counts.total()
        note(
            f"{fraction:.1%} of the points are not scored: there is no class for the codes "
            f"{_join_codes(unscored)} (commonest first); to learn them, list them in --classes"
        )


def _find_absent_classes(classes: Classes, codes: list[int]) -> dict[str, list[int]]:
    groups = zip(classes.names, classes.codes, strict=True)
    return {name: group for name, group in groups if set(group).isdisjoint(codes)}


def _join_codes(codes: list[int]) -> str:
    suffix = ", ..." if len(codes) > _MAX_LISTED_CODES else ""
    return ", ".join(map(str, codes[:_MAX_LISTED_CODES])) + suffix
