"""`geoseg objects`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from geoseg.errors import InputError
from geoseg.gis.classified import ClassifiedScans
from geoseg.grids.piles import Piles
from geoseg.io.outputs import OutputGuard, get_identity
from geoseg.io.scans import is_kitti_name
from geoseg.objects.columns import COLUMN, Columns
from geoseg.objects.copies import MEMBER, Copies
from geoseg.objects.grouping import SHAPES, Shape
from geoseg.objects.instances import Finder
from geoseg.objects.stitching import whole_groups
from geoseg.objects.table import Objects, files_of
from geoseg.options import ObjectsOptions, job
from geoseg.progress import note


@job(ObjectsOptions)
def find_objects(options: ObjectsOptions) -> Objects:
    """Write the objects in classified scans to a file, and return them. See `ObjectsOptions`."""
    scans, out = ClassifiedScans(options), Path(options.out)
    shapes = _shapes(scans, options.find)
    guard = OutputGuard("objects", get_identity(options), scans.list_files(), options.overwrite)
    guard.claim(files_of(out, scans.reference))
    columns, scratch = Columns(scans, shapes), scans.scratch(out.parent)
    copies = Copies(scans, columns, Path(options.instances), guard) if options.instances else None
    with Piles(COLUMN, scratch) as store, Piles(MEMBER, scratch) as members:
        columns.gather(scans, store, scratch)
        _describe(scans, shapes)
        batches = whole_groups(store, columns, shapes, scratch)
        # A KITTI frame has its scanner at the origin.
        is_frame = len(scans.scans) == 1 and is_kitti_name(scans.scans[0].path)
        finder = Finder(
            shapes, columns.spacing, np.zeros(3) if is_frame else None, options.fewest_points
        )
        for batch in batches:
            ids = finder.add(batch)
            if copies is not None:
                copies.remember(members, batch, ids)
        objects = finder.objects(scans.classes.names)
        objects.write(out, scans.reference, guard)
        if copies is not None:
            copies.write(members)
    counts = ", ".join(f"{count:,} {name}" for name, count in Counter(objects.classes).items())
    note(f"Wrote {out}: {counts or 'no objects'}")
    return objects


def _describe(scans: ClassifiedScans, shapes: Mapping[int, Shape]) -> None:
    roles: dict[str, list[str]] = {"Separating": [], "terrain": [], "not searched": []}
    for number in np.flatnonzero(scans.counts):
        other = "terrain" if scans.kinds[number] == "ground" else "not searched"
        roles["Separating" if number in shapes else other].append(scans.classes.names[number])
    note("; ".join(f"{role}: {', '.join(names) or 'none'}" for role, names in roles.items()))


def _shapes(
    scans: ClassifiedScans, find: Mapping[str, str] | list[str] | str | None
) -> dict[int, Shape]:
    kinds: Mapping[int, str | None] = dict(enumerate(scans.kinds))
    if find is None:
        kinds = {number: kind for number, kind in kinds.items() if kind in SHAPES}
    elif isinstance(find, Mapping):
        kinds = dict(zip(scans.numbers(list(find), "--find"), find.values(), strict=True))
    else:
        kinds = {
            n: kinds[n] if kinds[n] in SHAPES else "item" for n in scans.numbers(find, "--find")
        }
    if not kinds or (unknown := set(kinds.values()) - SHAPES.keys()):
        cause = f"'{unknown.pop()}' is no kind" if kinds else "no class is known to hold objects"
        raise InputError(
            f"{cause}; give --find a class with one of {', '.join(SHAPES)}, "
            "as in '{voiture: vehicle}'"
        )
    return {number: SHAPES[str(kind)] for number, kind in kinds.items()}
