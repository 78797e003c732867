"""New LAS, PLY and text files, from chunks of columns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from geoseg.errors import InputError
from geoseg.io.checks import check_stored
from geoseg.io.laz_threads import can_use_laz_threads
from geoseg.io.names import AXES, PTS_COLUMNS
from geoseg.io.scan_file import Fields, ScanFile

if TYPE_CHECKING:
    import pyproj

_FINEST_STEP, _COARSEST_STEP = 1e-4, 1e-2  # Of LAS coordinates, in metres.
_METRES_PER_DEGREE = 1e5
_TEXT_DECIMALS = 9


@dataclass
class Range:
    """What a column holds, over the whole file."""

    kind: np.dtype
    low: float = math.inf
    high: float = -math.inf
    whole: bool = True

    def add(self, values: np.ndarray) -> None:
        self.kind = np.result_type(self.kind, values.dtype)
        if len(values):
            self.low = min(self.low, np.fmin.reduce(values).item())
            self.high = max(self.high, np.fmax.reduce(values).item())
            self.whole &= values.dtype.kind != "f" or bool((np.rint(values) == values).all())

    def within(self, low: float, high: float) -> bool:
        return self.whole and low <= self.low and self.high <= high


def write_text(
    out: BinaryIO, chunks: Iterable[Fields], separator: str, header: bool = True
) -> None:
    import pandas as pd

    for number, fields in enumerate(chunks):
        table = pd.DataFrame(fields).round(dict.fromkeys(AXES, _TEXT_DECIMALS))
        table.to_csv(
            out,
            sep=separator,
            na_rep="nan",
            header=header and not number,
            index=False,
            lineterminator="\n",
        )


def write_pts(out: BinaryIO, chunks: Iterable[Fields], count: int) -> None:
    """The point count, then rows with PTS's columns first. A comment names any other layout."""
    out.write(b"%d\n" % count)
    for index, fields in enumerate(chunks):
        names = tuple(dict.fromkeys([*(n for n in PTS_COLUMNS[7] if n in fields), *fields]))
        if not index and names != PTS_COLUMNS.get(len(names)):
            out.write(f"//{' '.join(names)}\n".encode())
        write_text(out, [{name: fields[name] for name in names}], " ", header=False)


def write_ply(
    out: BinaryIO, chunks: Iterable[Fields], ranges: dict[str, Range], count: int, source: Path
) -> None:
    from plyfile import PlyData, PlyElement, PlyProperty

    kinds = {}
    for name, held in ranges.items():
        kinds[name] = held.kind
        if held.kind.kind != "f" and held.kind.itemsize == 8:  # PLY has no such integer.
            if max(-held.low, held.high) > 2**53:
                raise InputError(f"{source}: field '{name}' is too large for PLY; use --format csv")
            kinds[name] = np.dtype("i4" if held.within(-(2**31), 2**31 - 1) else "f8")
    vertex = PlyElement("vertex", [PlyProperty(n, kind.name) for n, kind in kinds.items()], count)
    out.write(f"{PlyData([vertex], byte_order='<').header}\n".encode())
    for fields in chunks:
        out.write(np.rec.fromarrays(list(fields.values()), vertex.dtype("<")).data)


def write_las(
    out: BinaryIO,
    chunks: Iterable[Fields],
    ranges: dict[str, Range],
    source: ScanFile,
    laz: bool,
    crs: "pyproj.CRS | None",
) -> None:
    """LAS 1.4. A column goes to the standard field of its name if it fits, or else extra bytes."""
    import laspy
    from laspy.point.dims import OLD_LASPY_NAMES

    from geoseg.io.laz import compressing

    header = laspy.LasHeader(point_format=6 + ("red" in ranges) * (1 + ("nir" in ranges)))
    header.generating_software, header.global_encoding.wkt = "geoseg", True
    if crs is not None:
        header.add_crs(crs)
    header.scales, header.offsets = _lattice([ranges.pop(axis) for axis in AXES], source)
    standard, places = {field.name: field for field in header.point_format.dimensions}, {}
    for name, held in ranges.items():
        own = standard.get(name)
        if not (own and (name == "gps_time" or held.within(own.min, own.max))):
            reserved = own or name in header.point_format.dtype().names or name in OLD_LASPY_NAMES
            places[name] = f"source_{name}" if reserved else name
            header.add_extra_dim(laspy.ExtraBytesParams(places[name], held.kind))
    backend = laspy.LazBackend.LazrsParallel if can_use_laz_threads() else laspy.LazBackend.Lazrs
    with (
        compressing(),
        laspy.LasWriter(out, header, laz, backend if laz else None, closefd=False) as writer,
    ):
        for fields in chunks:
            if not (count := len(fields["x"])):
                continue
            points = laspy.ScaleAwarePointRecord.zeros(count, header=header)
            points.return_number[:] = points.number_of_returns[:] = 1
            for name, values in fields.items():
                if name in places or name in (*AXES, "gps_time"):
                    points[places.get(name, name)] = values
                    continue
                stored = values.astype(np.int64).clip(standard[name].min, standard[name].max)
                check_stored(source.path, name, values, stored, "LAS")
                points[name] = stored
            writer.write_points(points)


def _lattice(axes: list[Range], source: ScanFile) -> tuple[np.ndarray, np.ndarray]:
    """The finest steps that span the scan in 32 bits, and their origin."""
    plan = source.units.horizontal * (_METRES_PER_DEGREE if source.units.angular else 1)
    scales, offsets = [], []
    for axis, metres in zip(axes, (plan, plan, source.units.vertical), strict=True):
        low, high = (axis.low, axis.high) if axis.low <= axis.high else (0, 0)
        # What spans less than one unit may be in degrees, undeclared.
        least = max(_FINEST_STEP / max(metres, 1) * (high - low >= 1), (high - low + 2) / 4e9)
        scales.append(10.0 ** math.ceil(round(math.log10(least), 9)))
        offsets.append(round((low + high) / 2))
        if scales[-1] * metres > 1.01 * _COARSEST_STEP:
            raise InputError(
                f"{source.path}: too wide for LAS to hold to the centimetre; "
                "remove the stray points, or use --format ply"
            )
    return np.array(scales), np.array(offsets, np.float64)
