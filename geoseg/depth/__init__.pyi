from .boxing import boxes
from .dense import complete, stereo
from .lifting import lift
from .painting import paint

__all__ = ["boxes", "complete", "lift", "paint", "stereo"]
