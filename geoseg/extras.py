"""Features whose packages are optional."""

import importlib.util
import sys
from typing import Any

from geoseg.errors import InputError

_MAPS = ["lazy_loader", "PIL", "pyogrio", "rasterio", "scipy", "shapely"]
_MODULES = {
    "maps": _MAPS,
    "camera": [*_MAPS, "cv2"],
    "postgres": ["psycopg"],
    "ray": ["ray"],
    "tensorboard": ["tensorboard"],
}
# The last Python version for which an extra has wheels. pyproject.toml has the matching markers.
_MAX_PYTHON_VERSIONS = {"ray": (3, 14)}


class MissingExtra(InputError, ImportError):
    """The message gives the install line."""


def require_extra(extra: str) -> None:
    """Raise `MissingExtra` unless all modules of `extra` are installed."""
    if all(map(importlib.util.find_spec, _MODULES[extra])):
        return
    remedy = f"run pip install 'geoseg[{extra}]', or in a checkout pip install '.[{extra}]'"
    current = sys.version_info[:2]
    if current > (supported := _MAX_PYTHON_VERSIONS.get(extra, current)):
        raise MissingExtra(
            f"this needs the {extra} extra, which has no build for Python {current[0]}.{current[1]}"
            f"; use Python {supported[0]}.{supported[1]}, and {remedy}"
        )
    raise MissingExtra(f"this needs the {extra} extra; {remedy}")


def lazy_exports(extra: str, package: str, file: str) -> tuple[Any, Any, list[str]]:
    """Import the names in a package's stub on first use, since GDAL and SciPy take a second."""
    require_extra(extra)
    import lazy_loader

    return lazy_loader.attach_stub(package, file)
