"""The `geoseg depth` commands, from files to files. `geoseg.camera` does their work."""

from geoseg.extras import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports("camera", __name__, __file__)
