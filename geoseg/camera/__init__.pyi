from .boxes import boxes_from_detections
from .calibration import Calibration, read_calibration
from .completion import complete_depth
from .fusion import Frame, fuse
from .images import read_depth, read_image
from .kitti_labels import Label, read_labels
from .pinhole import Camera
from .relative import fit_relative
from .stereo.matching import match_stereo

__all__ = [
    "Calibration",
    "Camera",
    "Frame",
    "Label",
    "boxes_from_detections",
    "complete_depth",
    "fit_relative",
    "fuse",
    "match_stereo",
    "read_calibration",
    "read_depth",
    "read_image",
    "read_labels",
]
