"""Points, depth and boxes from cameras, on arrays. Needs the `camera` extra."""

from geoseg.extras import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports("camera", __name__, __file__)
