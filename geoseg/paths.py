"""Checks of paths that need only their text."""

import re
from pathlib import Path

from geoseg.errors import InputError

# `Path` reduces a URL's "//" to "/". One letter is a Windows drive, and /vsi is GDAL's prefix.
_REMOTE_PREFIX = re.compile(r"[a-z][a-z0-9+.-]+:(?=/|$)|/vsi[a-z0-9_]+(?=/)", re.IGNORECASE)


def check_local_path(path: str | Path, name: str = "the path") -> None:
    """Refuse a URL. The message has only its scheme, since the rest may hold a password."""
    if prefix := _REMOTE_PREFIX.match(Path(path).as_posix()):
        raise InputError(
            f"{name} is a URL ({prefix[0]}), and geoseg uses only the file system; "
            "give a local path, or mount the storage"
        )
