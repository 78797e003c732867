"""Where the points of a text scan start, and how their cells are separated and named."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from geoseg.errors import InputError
from geoseg.io.columns import Columns
from geoseg.io.names import AXES, PTS_COLUMNS
from geoseg.io.table import cells
from geoseg.io.units import Units

FILLER = b' \t\r\n,;|"\x1a'
# A line with no point. A spreadsheet error such as #N/A or #DIV/0! does not start a comment.
BLANK_OR_COMMENT = re.compile(rb"[%b]*+(\Z|//|#(?!N/A|[A-Z/0]+[!?]))" % FILLER)

_SEPARATORS = (b";", b",", b"\t", b"|", b" ")
# Loose, so that a row of badly written numbers is refused and not skipped as a title.
_NUMBER = re.compile(rb"[-+]?([.,]?\d[\d.,]*+(?<!,)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_HEADER_PREFIX = re.compile(rb"[#/%]*+( *+[A-Za-z]++: )?")  # As in `# columns: x y z`.
_BRACKETS = re.compile(rb"(?<![ \t])[ \t]*+[(\[][^()\[\]]*+[)\]]")
_SAMPLE_ROWS = 200
_LOOKAHEAD_ROWS = 20  # How far a header may follow a title that resembles a point.
_MAX_PREAMBLE_ROWS = 10_000
_MAX_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class Header:
    """The line with index `row`, which names the `columns` between `separator`s."""

    row: int
    separator: bytes
    columns: Columns


@dataclass(frozen=True)
class Layout:
    """`start` is the index of the first line that can hold a point or, in PTS, a point count."""

    start: int
    has_counts: bool
    header: Header | None
    names: list[str]
    units: Units | None
    separator: bytes
    decimal: str


def detect_layout(path: Path, lines: list[bytes], column_names: Sequence[str] | None) -> Layout:
    """Return the layout of the file that starts with `lines`. `column_names` is `--columns`."""
    given = Columns.parse(column_names) if column_names else None
    headers, start = _read_preamble(lines, given)
    filled = (line for line in islice(lines, start, None) if not BLANK_OR_COMMENT.match(line))
    sample = list(islice(filled, _SAMPLE_ROWS))
    if has_counts := bool(sample) and is_count(sample[0]):
        sample = [line for line in sample if not is_count(line)]
    elif not sample and not headers:
        raise InputError(f"{path}: no rows of x, y and z numbers; check that this is a scan")

    width = len(headers[-1].columns if headers else given or AXES)
    separator = _choose_separator(sample[0] if sample else b"0 0 0", width, headers)
    rows = [cells(line, separator) for line in sample]
    width = len(_trim_cells(rows[0])) if rows else width
    header = _choose_header(headers, width) or _find_partial_header(lines[:start], separator, width)
    if header is not None:
        for line in lines[header.row + 1 : start][:_LOOKAHEAD_ROWS]:
            unit_cells = _split_names(line, header.separator)
            header = replace(header, columns=header.columns.add_unit_row(unit_cells))
    columns = _resolve_columns(path, header, given, width, has_counts)
    decimal = _detect_decimal_mark(rows, columns)
    names, units = columns.get_field_names(), _resolve_units(path, columns)
    return Layout(start, has_counts, header, names, units, separator, decimal)


def is_count(line: bytes) -> bool:
    """Return whether `line` holds only an integer, as the point counts of PTS do."""
    content = line.strip(FILLER)
    return content.isdigit() and len(content) < 20


def _read_preamble(lines: list[bytes], given: Columns | None) -> tuple[list[Header], int]:
    """Return the lines that name all three axes, and the index of the first count or point."""
    headers, start = list[Header](), None
    filled = ((row, line) for row, line in enumerate(lines) if line.strip(FILLER))
    for row, line in islice(filled, _MAX_PREAMBLE_ROWS):
        if start is not None and row > start + _LOOKAHEAD_ROWS:
            break
        is_comment = BLANK_OR_COMMENT.match(line)
        if header := _parse_header(row, line):
            if start is not None:
                # What resembled a point was a title, unless it could be a row of this table.
                separators = _SEPARATORS if is_comment else [header.separator]
                splits = (cells(above, s) for above in lines[start:row] for s in separators)
                if any(_may_be_row(split, header.columns, bool(is_comment)) for split in splits):
                    break
                start = start if is_comment and is_count(lines[start]) else None
            headers.append(header)
        elif start is None and not is_comment:
            start = row if is_count(line) or _is_point(line, headers[-1:], given) else None
    if start is None:  # What follows a header but resembles no point is left for the parser.
        start = headers[-1].row + 1 if headers else len(lines)
    return headers, start


def _may_be_row(split: list[bytes], columns: Columns, is_comment: bool) -> bool:
    """False for a title such as `Origin,500,4100,0` above `x,y,z`. A comment may be no header."""
    number_count = _count_numbers(split)
    if number_count < len(AXES):
        return False
    is_numeric = number_count == len(_trim_cells(split))
    return is_comment or is_numeric or _count_numbers(_get_axis_cells(split, columns)) == len(AXES)


def _parse_header(row: int, line: bytes) -> Header | None:
    for separator in _SEPARATORS if len(line) <= _MAX_HEADER_BYTES else ():
        columns = Columns.parse(_split_names(line, separator))
        if columns.has_all_axes and (columns.is_plain or not _is_point(line, [], None)):
            return Header(row, separator, columns)
    return None


def _is_point(line: bytes, headers: list[Header], given: Columns | None) -> bool:
    if any(_count_numbers(cells(line, header.separator)) for header in headers):
        return True
    for separator in _SEPARATORS:
        count = _count_numbers(split := _trim_cells(cells(line, separator)))
        if count >= 2 and 2 * count > sum(map(bool, split)) - (count >= 3):
            return True
        # However many of its cells are text, a row with numbers for its axes is a point.
        axis_count = _count_numbers(_get_axis_cells(split, given)) if given else 0
        if axis_count >= len(AXES) - (len(split) == len(given or ())):
            return True
    return False


def _choose_separator(line: bytes, width: int, headers: list[Header]) -> bytes:
    def score_separator(separator: bytes) -> tuple[int, bool, bool]:
        split = cells(line, separator)
        is_in_header = bool(headers) and separator == headers[-1].separator
        return _count_numbers(split), len(split) == width, is_in_header

    return max(_SEPARATORS, key=score_separator)


def _choose_header(headers: list[Header], width: int) -> Header | None:
    """Return the last header of the best kind, since a title may mention the axes too."""

    def score_header(header: Header) -> tuple[bool, bool, int]:
        return len(header.columns) == width, header.columns.is_plain, header.row

    if (header := max(headers, key=score_header, default=None)) is None:
        return None
    indices = list(header.columns.axis_indices.values())
    is_title = len(header.columns) != width == len(AXES) and not header.columns.is_plain
    return None if is_title and indices == sorted(indices) else header


def _find_partial_header(preamble: list[bytes], separator: bytes, width: int) -> Header | None:
    """Return the last title row, if it has a cell for each column and names some of the axes."""
    row = next((i for i in reversed(range(len(preamble))) if preamble[i].strip(FILLER)), None)
    if row is None or len(preamble[row]) > _MAX_HEADER_BYTES:
        return None
    columns = Columns.parse(_split_names(preamble[row], separator))
    min_axis_count = 2 if separator == b" " else 1  # Any sentence splits at spaces.
    if len(columns) == width and len(columns.axis_indices) >= min_axis_count:
        return Header(row, separator, columns)
    return None


def _resolve_columns(
    path: Path, header: Header | None, given: Columns | None, width: int, has_counts: bool
) -> Columns:
    """The header decides the axes, and `given` supplies what it leaves open."""
    if header is not None:
        named = header.columns
        if given and not named.is_plain and (merged := named.fill_from(given)):
            return merged
        overridden = given and len(given) == width != len(named) and not named.is_plain
        if named.has_all_axes and not overridden:
            return named
    if given is None:
        if header is not None:
            missing = " or ".join(axis for axis in AXES if axis not in header.columns.axis_indices)
            cause = f"the header on line {header.row + 1} names no single column for {missing}"
        elif width == len(AXES) or (has_counts and width in PTS_COLUMNS):
            return Columns.parse(PTS_COLUMNS[width])
        else:
            cause = f"{width} columns and no header that names x, y and z"
    elif not given.has_all_axes:
        cause = f"the columns {','.join(given.raw_names)} do not include x, y and z"
    elif len(given) != width:
        cause = f"{width} columns, but {len(given)} names were given ({','.join(given.raw_names)})"
    else:
        return given
    raise InputError(f"{path}: {cause}; name every column, as in --columns x,y,z,label")


def _resolve_units(path: Path, columns: Columns) -> Units | None:
    """An axis that states no unit takes that of the others, or metres beside degrees."""
    x, y, z = columns.get_unit_names()
    if (x and y and x != y) or z == "deg":
        raise InputError(
            f"{path}: the columns give the units {x}, {y} and {z} for x, y and z; "
            "convert x and y to one unit, and z to a length"
        )
    return Units.parse(f"{x or y or z},{z or ''}") if x or y or z else None


def _detect_decimal_mark(rows: list[list[bytes]], columns: Columns) -> str:
    """The axes decide, because other columns may hold text such as `1.2` or `3,4`."""
    axis_rows = [_get_axis_cells(row, columns) for row in rows]
    for sample in (axis_rows, rows):
        text = b" ".join(b" ".join(row) for row in sample)
        if re.search(rb"(?<!\S)-?\d+\.\d+(?!\S)", text):
            return "."
        if re.search(rb"\d,\d", text):
            return ","
    return "."


def _split_names(line: bytes, separator: bytes) -> list[str]:
    if prefix := _HEADER_PREFIX.match(line):
        line = line[prefix.end() :]
    if separator == b" ":  # `x [m]` is one name.
        line = _BRACKETS.sub(lambda found: re.sub(rb"\s+", b"_", found[0]), line)
    return [cell.decode(errors="replace") for cell in _trim_cells(cells(line, separator))]


def _get_axis_cells(split: list[bytes], columns: Columns) -> list[bytes]:
    return [split[index] for index in columns.axis_indices.values() if index < len(split)]


def _trim_cells(split: list[bytes]) -> list[bytes]:
    end = len(split)
    while end and not split[end - 1]:
        end -= 1
    return split[:end]


def _count_numbers(split: list[bytes]) -> int:
    return sum(_NUMBER.fullmatch(cell) is not None for cell in split)
