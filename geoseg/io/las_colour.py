"""Room for colour in a LAS file. Viewers ignore colour in extra bytes."""

from pathlib import Path

import laspy
import numpy as np

from geoseg.errors import InputError
from geoseg.io.las import Scan
from geoseg.io.scan_file import ScanFile

# In each of these, red, green and blue directly follow the standard fields of the original.
_COLOURED_FORMATS = {0: 2, 1: 3, 6: 7}
_WAVEFORM_FORMATS = (4, 9)


def with_colour_fields(scan: ScanFile, folder: Path) -> ScanFile:
    """For a LAS file whose point format has no colour, a copy in `folder` in one that has."""
    if isinstance(scan, Scan) and scan.point_format.id in _WAVEFORM_FORMATS:
        raise InputError(f"{scan.path}: colour would displace its waveforms; end --out in .ply")
    if not isinstance(scan, Scan) or scan.point_format.id not in _COLOURED_FORMATS:
        return scan
    coloured_format = laspy.PointFormat(_COLOURED_FORMATS[scan.point_format.id])
    offset = scan.point_format.num_standard_bytes
    columns = [offset] * (coloured_format.size - offset)
    blocks = (
        np.insert(points.array.view(np.uint8).reshape(len(points), -1), columns, 0, 1).ravel()
        for points in scan.iter_point_records()
        if len(points)
    )
    copc_index = scan.envelope.copc_index
    with (path := folder / ("coloured.copc.laz" if copc_index else "coloured.las")).open(
        "w+b"
    ) as out:
        extra_size = scan.point_format.num_extra_bytes
        scan.envelope.write(
            out,
            blocks,
            coloured_format.id,
            extra_size,
            compress=bool(copc_index),
            copc_index=copc_index,
        )
    return Scan(path, None)
