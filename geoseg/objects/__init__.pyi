from .boxes import box_corners, box_iou, suppress
from .fitting import CAR_SIZE, fit_box
from .job import find_objects
from .table import Objects

__all__ = ["CAR_SIZE", "Objects", "box_corners", "box_iou", "find_objects", "fit_box", "suppress"]
