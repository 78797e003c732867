"""The lines of a text file, a block at a time."""

from collections.abc import Iterator
from pathlib import Path

from geoseg.errors import InputError

_BLOCK_BYTES = 8 << 20
_LONGEST_LINE = 1 << 20


def line_blocks(path: Path, start: int = 0) -> Iterator[list[bytes]]:
    """One or more blocks of the lines from byte `start` on, with their endings."""
    with path.open("rb") as file:
        file.seek(start)
        rest = b""
        while True:
            data = rest + file.read(_BLOCK_BYTES)
            if b"\0" in data:
                raise InputError(f"{path}: binary or UTF-16 data, not plain text; save it as UTF-8")
            lines = data.splitlines(keepends=True)
            if not file.peek(1):
                yield lines
                return
            rest = lines.pop()  # It may be incomplete, if only by the LF of a CRLF.
            if len(rest) > _LONGEST_LINE:
                raise InputError(f"{path}: a line is over 1 MB long; put one point on each line")
            yield lines
