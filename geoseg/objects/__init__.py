"""Objects with oriented boxes, from classified points. Needs the `maps` extra."""

from geoseg.extras import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports("maps", __name__, __file__)
