"""Top-view maps that look behind vehicles, people and trees. Needs the `maps` extra."""

from geoseg.maps.job import make_map
from geoseg.maps.observation import observe

__all__ = ["make_map", "observe"]
