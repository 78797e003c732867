"""Text scans: one point a row, under any title rows and an optional header."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from geoseg.io.checks import damaged
from geoseg.io.lines import line_blocks
from geoseg.io.names import AXES
from geoseg.io.scan_file import Fields, Kinds, Piece, ScanFile, Values, split_axes
from geoseg.io.table import Table
from geoseg.io.text_layout import BLANK_OR_COMMENT, FILLER, detect_layout, is_count

_NUMBER_STARTS = frozenset(b"-0123456789")


class Scan(ScanFile):
    kind = "text"

    def __init__(self, path: Path, columns: Sequence[str] | None) -> None:
        self.path = path
        with path.open("rb") as file:
            self.bom = codecs.BOM_UTF8 if file.read(3) == codecs.BOM_UTF8 else b""
        self._layout = layout = detect_layout(path, next(line_blocks(path, len(self.bom))), columns)
        self.columns, self.names = layout.names, [name for name in layout.names if name not in AXES]
        self.has_header = layout.header is not None
        if layout.units is not None:
            self.units, self.has_units = layout.units, True

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        for table in self._tables():
            yield len(table.rows), partial(self._decode, table)

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        """Text holds any code."""

    def write(self, out: BinaryIO, kinds: Kinds, values: Values) -> None:
        out.write(self.bom)
        added_names = [name for name in kinds if name not in self.names]
        for table in self._tables():
            if added_names and not table.lines_before:
                self._name_columns(table.lines, added_names)
            table.set_columns(values(len(table.rows)))
            out.writelines(table.lines)

    def _name_columns(self, lines: list[bytes], added_names: list[str]) -> None:
        """Add `added_names` to the header in `lines`, or else to a PTS comment or to `notes`."""
        layout, names = self._layout, self.columns + added_names
        if header := layout.header:
            line = lines[header.row]
            end = len(line.rstrip(b" \t\r\n,;|"))
            added = [header.separator + name.encode() for name in added_names]
            lines[header.row] = b"".join([line[:end], *added, line[end:]])
        elif layout.has_counts:  # PTS has no header, and its count must remain the first line.
            line = lines[layout.start]
            count = line.rstrip(b"\r\n")
            ending = line[len(count) :] or b"\n"
            comment = b"//" + layout.separator.join(name.encode() for name in names)
            lines[layout.start] = count + ending + comment + ending
        else:
            self.notes = (f"its columns are {','.join(names)}",)

    def _decode(self, table: Table) -> tuple[np.ndarray, Fields]:
        return split_axes(self.path, table.parse(allow_text=True))

    def _tables(self) -> Iterator[Table]:
        layout, before, claimed, points = self._layout, 0, 0, 0
        for lines in line_blocks(self.path, len(self.bom)):
            rows = [
                row
                for row in range(0 if before else layout.start, len(lines))
                if lines[row][0] in _NUMBER_STARTS or not BLANK_OR_COMMENT.match(lines[row])
            ]
            if layout.has_counts:  # A PTS file gives the number of points before each of its parts.
                counts = {row for row in rows if is_count(lines[row])}
                claimed += sum(int(lines[row].strip(FILLER)) for row in counts)
                rows = [row for row in rows if row not in counts]
            yield Table(
                self.path, lines, rows, self.columns, layout.separator, layout.decimal, before
            )
            before, points = before + len(lines), points + len(rows)
        if layout.has_counts and claimed != points:
            raise damaged(self.path, f"{claimed} points are announced, {points} follow")
