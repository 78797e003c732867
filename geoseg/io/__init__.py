"""Read LAS, LAZ, PLY, text and KITTI scans, and write copies in which only the labels differ."""

from geoseg.io.cloud import PointCloud
from geoseg.io.conversion import write
from geoseg.io.finding import find_scans
from geoseg.io.names import field_name
from geoseg.io.scans import check_labels_fit, open_scan, read, write_labels

__all__ = [
    "PointCloud",
    "check_labels_fit",
    "field_name",
    "find_scans",
    "open_scan",
    "read",
    "write",
    "write_labels",
]
