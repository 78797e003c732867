"""Rows of delimited numbers, as in text scans and ASCII PLY: parse them, or edit their cells."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from geoseg.errors import InputError
from geoseg.io.names import AXES, NUMERIC_FIELDS

_MAX_CELLS_PER_BYTE = 2


def _patterns(separator: bytes) -> tuple[bytes, bytes]:
    """Patterns for a cell and for the gap between cells. A space stands for any run of blanks."""
    if separator == b" ":
        return rb'(?:(?:"[^"]*")++|\S++)', rb"[ \t]++"
    separator = re.escape(separator)
    return rb'(?:(?:"[^"]*")++|(?: *+[^ %b\r\n]++)*+)' % separator, rb" *+%b *+" % separator


def cells(line: bytes, separator: bytes) -> list[bytes]:
    """The cells of a line, without their padding and quotes."""
    cell, gap = _patterns(separator)
    line = line.strip(b" \r\n" if separator == b"\t" else None)
    lead = b" " if separator == b" " else separator
    return [found.strip(b'"') for found in re.findall(b"%b(%b)" % (gap, cell), lead + line)]


@dataclass
class Table:
    """The points of a block are `lines[i] for i in rows`, with one cell for each of `names`."""

    path: Path
    lines: list[bytes]
    rows: Sequence[int]
    names: list[str]
    separator: bytes = b" "
    decimal: str = "."
    lines_before: int = 0

    def parse(self, *, allow_text: bool) -> dict[str, np.ndarray]:
        if not self.rows:
            return {name: np.empty(0) for name in self.names}
        self._check_widths([0])
        data = b"".join([self.lines[row] for row in self.rows])
        # pandas pads every row to the width of the first, however few bytes the others have.
        padded_count = len(cells(self.lines[self.rows[0]], self.separator)) * len(self.rows)
        if padded_count > _MAX_CELLS_PER_BYTE * len(data):
            raise self._find_row_error()
        try:
            frame = pd.read_csv(
                io.BytesIO(data),
                sep=r"\s+" if self.separator == b" " else self.separator.decode(),
                decimal=self.decimal,
                header=None,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                encoding_errors="replace",
            )
        except pd.errors.ParserError as error:
            raise self._find_row_error() from error
        if len(frame) != len(self.rows):
            raise self._find_row_error()
        # pandas pads short rows with NaN, and trailing separators make columns with no name.
        width = len(self.names)
        suspect = frame[width - 1].isna() | frame.iloc[:, width:].notna().any(axis=1)
        self._check_widths(np.flatnonzero(suspect).tolist())
        return {
            name: self._values(name, frame[column], allow_text and name not in AXES)
            for column, name in enumerate(self.names)
        }

    def set_columns(self, columns: Mapping[str, np.ndarray]) -> None:
        """Put the values of `columns` in `lines`. Those with new names go after the last."""
        cell, gap = _patterns(self.separator)
        indent = rb" *+" if self.separator == b"\t" else rb"[ \t]*+"
        texts = {name: self._spelled(values) for name, values in columns.items()}
        for name in columns.keys() & self.names:
            before = self.names.index(name)
            self._put(b"%b(?:%b%b){%d}(%b)" % (indent, cell, gap, before, cell), texts.pop(name))
        if texts and self.rows:
            tabbed = self.separator == b" " and b"\t" in self.lines[self.rows[0]]
            glue = b"\t" if tabbed else self.separator
            added = [glue + glue.join(row) for row in zip(*texts.values(), strict=True)]
            self._put(b"%b(?:%b%b){%d}%b()" % (indent, cell, gap, len(self.names) - 1, cell), added)

    def _spelled(self, values: np.ndarray) -> list[bytes]:
        if values.dtype.kind != "f":
            return [b"%d" % value for value in values.tolist()]
        style = b'"%.4f"' if self.decimal.encode() == self.separator else b"%.4f"
        return [(style % value).replace(b".", self.decimal.encode()) for value in values.tolist()]

    def _put(self, pattern: bytes, texts: list[bytes]) -> None:
        """Replace the group that ends `pattern` in each row."""
        locate = re.compile(pattern).match
        for row, text in zip(self.rows, texts, strict=True):
            line = self.lines[row]
            if not (found := locate(line)):
                raise self._width_error(row)
            self.lines[row] = line[: found.start(1)] + text + line[found.end() :]

    def _values(self, name: str, column: pd.Series, allow_text: bool) -> np.ndarray:
        if column.dtype.kind in "iuf":
            return column.to_numpy(copy=True)
        text = column.astype("string").str.strip().replace("", None)
        numbers = pd.to_numeric(
            text.str.replace(self.decimal, ".").str.replace("\N{MINUS SIGN}", "-"), errors="coerce"
        )
        wrong = np.flatnonzero(numbers.isna() & text.notna())
        if not len(wrong):
            return numbers.to_numpy(np.float64, na_value=np.nan)
        is_mostly_text = numbers.isna().mean() > 0.5 and not text.str.match(r"[\d.,]+$").all()
        if allow_text and (is_mostly_text or name not in NUMERIC_FIELDS):
            return text.fillna("").to_numpy(object)
        line = self.lines_before + self.rows[wrong[0]] + 1
        raise InputError(
            f"{self.path}: line {line} has {text[wrong[0]][:40]!r} for {name}, "
            "which is not a number; write plain numbers, with no units or thousands separators"
        )

    def _find_row_error(self) -> InputError:
        """Return the reason why the rows form no table, or raise it if it is a row's width."""
        for row in self.rows:
            if self.lines[row].count(b'"') % 2:
                return InputError(
                    f"{self.path}: line {self.lines_before + row + 1} has an unclosed quote; "
                    "close it, and keep each point on one line"
                )
        self._check_widths(range(len(self.rows)))
        return InputError(f"{self.path}: the rows have uneven trailing separators; remove them")

    def _check_widths(self, points: Sequence[int]) -> None:
        for point in points:
            found = cells(self.lines[self.rows[point]], self.separator)
            if len(found) < len(self.names) or any(found[len(self.names) :]):
                raise self._width_error(self.rows[point])

    def _width_error(self, row: int) -> InputError:
        width = len(cells(self.lines[row], self.separator))
        return InputError(
            f"{self.path}: line {self.lines_before + row + 1} has {width} "
            f"columns, not {len(self.names)} ({','.join(self.names)}); "
            "mend that line or the column names, or copy the file again if it was cut off"
        )
