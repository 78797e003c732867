"""Objects, and their files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from geoseg.errors import InputError
from geoseg.gis.reference import Reference
from geoseg.gis.vectors import DRIVERS, write_polygons
from geoseg.io.crs import get_horizontal_crs
from geoseg.io.outputs import OutputGuard
from geoseg.objects.boxes import footprints


@dataclass(frozen=True, eq=False)
class Objects:
    """Object `i` has the id `i + 1`. Boxes are in metres, whatever the units of the scans."""

    classes: Sequence[str]
    boxes: np.ndarray
    points: np.ndarray
    confidence: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def write(self, target: Path, reference: Reference | None, guard: OutputGuard) -> None:
        """Write footprints with their boxes as attributes, to a .gpkg, .geojson or .csv file."""
        reference = reference or Reference(None, np.ones(3))
        metres = reference.metres
        # About a millimetre, in any unit.
        decimals = np.ceil(3 + np.log10(metres)).astype(int)
        fields = {"id": np.arange(1, len(self) + 1), "class": np.array(self.classes, object)}
        for axis, name in enumerate("xyz"):
            fields[name] = (self.boxes[:, axis] / metres[axis]).round(decimals[axis])
        for column, name in enumerate(("length_m", "width_m", "height_m"), 3):
            fields[name] = self.boxes[:, column].round(3)
        fields["yaw_deg"] = np.degrees(self.boxes[:, 6]).round(2)
        fields |= {"points": self.points, "confidence": self.confidence.round(3)}
        shapes = shapely.transform(footprints(self.boxes), lambda xy: xy / metres[:2])
        crs, prj, is_csv = (
            reference.crs,
            target.with_suffix(".prj"),
            target.suffix.lower() == ".csv",
        )
        with guard.transaction() as publish:
            with publish(target, table=True) as partial:
                write_polygons(partial, "objects", shapes, fields, None if is_csv else crs)
            if is_csv and crs is not None:
                with publish(prj) as partial:
                    partial.write_text(get_horizontal_crs(crs).to_wkt("WKT1_GDAL"), "utf-8")
        if is_csv and crs is None:
            guard.remove(prj)


def files_of(target: Path, reference: Reference | None) -> list[Path]:
    """A CSV file has its CRS in a .prj file beside it."""
    if (suffix := target.suffix.lower()) not in DRIVERS:
        raise InputError(f"{target}: not a known kind of file; end --out in {', '.join(DRIVERS)}")
    if suffix == ".geojson" and not (reference and (reference.crs or reference.is_angular)):
        raise InputError(
            f"{target}: GeoJSON is in WGS 84, and the input has no CRS to transform from; "
            "give the scans' --crs, or end --out in .gpkg or .csv"
        )
    has_sidecar = suffix == ".csv" and reference is not None and reference.crs is not None
    return [target, target.with_suffix(".prj")] if has_sidecar else [target]
