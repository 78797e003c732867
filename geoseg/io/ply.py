"""PLY, in ASCII and both byte orders.

plyfile interprets the header. Its writer reorders comments and reformats numbers, and its ASCII
reader is slow, so the vertex rows are read and edited in place here.
"""

import io
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote

import numpy as np
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError, PlyProperty

from geoseg.errors import InputError
from geoseg.io.checks import check_stored, damaged, new_field_type
from geoseg.io.lines import line_blocks
from geoseg.io.names import AXES, COLOURS, field_names
from geoseg.io.scan_file import Fields, Kinds, Piece, ScanFile, Values, chunk_spans, split_axes
from geoseg.io.table import Table

_HEADER_END = re.compile(rb"[\r\n]end_header[ \t]*(\r\n|\r|\n)")
_LONGEST_HEADER = 1 << 20


class Scan(ScanFile):
    def __init__(self, path: Path, columns: Sequence[str] | None) -> None:
        self.path = path
        with path.open("rb") as file:
            head = file.read(_LONGEST_HEADER)
        if not head.startswith(b"ply"):
            raise InputError(f"{path}: not a PLY file; check its suffix, or export it again")
        if not (end := _HEADER_END.search(head)):
            raise damaged(path, "the PLY header has no end")
        self.header, self.body_start = head[: end.end()].splitlines(keepends=True), end.end()
        self.ply, self.counts = self._read_header()
        self.vertex = self.ply["vertex"] if "vertex" in self.ply else PlyElement("vertex", [], 0)
        self.columns = field_names(unquote(prop.name) for prop in self.vertex.properties)
        if not set(AXES) <= set(self.columns) or _has_lists(self.vertex):
            raise InputError(
                f"{path}: the vertices need x, y and z, and no list properties; "
                "export the file again as a point cloud"
            )
        self.names = [name for name in self.columns if name not in AXES]
        kinds = [prop.dtype(self.ply.byte_order) for prop in self.vertex.properties]
        self.dtype = np.dtype(list(zip(self.columns, kinds, strict=True)))
        self.kind = "PLY, ASCII" if self.ply.text else "PLY, binary"

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        if self.ply.text:
            for table in self._tables():
                yield len(table.rows), partial(self._parse, table)
        else:
            size, start = self.dtype.itemsize, self._vertex_span.start
            for first, count in chunk_spans(self.counts["vertex"]):
                yield count, partial(self._decode, start + first * size, count)

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        kind = self.dtype[field] if field in self.names else new_field_type(codes)
        check_stored(self.path, field, codes, codes.astype(kind), kind.name)

    def write(self, out: BinaryIO, kinds: Kinds, values: Values) -> None:
        added = {n: self._make_property(n, kinds[n]) for n in kinds if n not in self.names}
        header, last = list(self.header), self._last_vertex_property()
        ending = header[last][len(header[last].rstrip(b"\r\n")) :]
        header[last] += b"".join(str(prop).encode() + ending for prop in added.values())
        out.writelines(header)
        if self.ply.text:
            for table in self._tables():
                table.set_columns(values(len(table.rows)))
                out.writelines(table.lines)
            return
        dtype = self.dtype.descr + [
            (n, prop.dtype(self.ply.byte_order)) for n, prop in added.items()
        ]
        with self.path.open("rb") as source:
            source.seek(self.body_start)
            out.write(source.read(self._vertex_span.start - self.body_start))
            for _, count in chunk_spans(self.counts["vertex"]):
                vertices, data = np.empty(count, dtype), source.read(count * self.dtype.itemsize)
                vertices[self.columns] = np.frombuffer(data, self.dtype)
                for name, column in values(count).items():
                    vertices[name] = column
                out.write(vertices.data)
            shutil.copyfileobj(source, out)

    def _make_property(self, name: str, dtype: np.dtype) -> PlyProperty:
        """CloudCompare loads a property as a scalar field only if it starts with `scalar_`."""
        is_cloudcompare = re.search(rb"(?i)cloudcompare|\sscalar_", b"".join(self.header))
        prefix = "scalar_" if is_cloudcompare and name not in COLOURS else ""
        return PlyProperty(prefix + name, dtype.name)

    def _decode(self, offset: int, count: int) -> tuple[np.ndarray, Fields]:
        vertices = np.fromfile(self.path, self.dtype, count, offset=offset)
        native = self.dtype.newbyteorder("=")
        return split_axes(self.path, {n: vertices[n].astype(native[n]) for n in self.columns})

    def _parse(self, table: Table) -> tuple[np.ndarray, Fields]:
        # Coordinates keep every digit of the text, even where the header says float.
        fields = table.parse(allow_text=False)
        fields |= {name: _narrowed(fields[name], self.dtype[name]) for name in self.names}
        return split_axes(self.path, fields)

    def _read_header(self) -> tuple[PlyData, dict[str, int]]:
        """The elements with no rows, so that nothing is allocated yet, and their row counts."""
        lines, counts = [], {}
        for row, words in enumerate(map(bytes.split, self.header), 1):
            if len(words) == 3 and words[0] == b"element" and words[2].isdigit():
                counts[words[1].decode(errors="replace")], words[2] = int(words[2]), b"0"
            elif words[:1] == [b"element"]:
                raise damaged(self.path, "an element has no valid count")
            elif words[:1] == [b"property"]:
                if len(words) > (5 if words[1:2] == [b"list"] else 3):
                    raise InputError(
                        f"{self.path}: the property name on line {row} has a space, which PLY "
                        "does not allow; replace it with an underscore"
                    )
                words[-1] = quote(words[-1].rstrip(b"\0")).encode()  # plyfile accepts only ASCII.
            if words and words[0] not in (b"comment", b"obj_info"):
                lines.append(b" ".join(words) + b"\n")
        return self._plyfile(io.BytesIO(b"".join(lines))), counts

    def _plyfile(self, stream: BinaryIO) -> PlyData:
        try:
            return PlyData.read(stream, mmap=False)
        except (PlyParseError, ValueError) as error:
            raise damaged(self.path, error) from error

    def _last_vertex_property(self) -> int:
        lines = [row for row, line in enumerate(self.header) if line.split()[:1] == [b"property"]]
        elements = self.ply.elements[: self.ply.elements.index(self.vertex) + 1]
        return lines[sum(len(element.properties) for element in elements) - 1]

    def _tables(self) -> Iterator[Table]:
        start = sum(list(self.counts.values())[: list(self.counts).index("vertex")])
        stop, before, seen = start + self.counts["vertex"], len(self.header), 0
        for lines in line_blocks(self.path, self.body_start):
            rows = [row for row, line in enumerate(lines) if not line.isspace()]
            vertices = rows[max(start - seen, 0) : max(stop - seen, 0)]
            yield Table(self.path, lines, vertices, self.columns, lines_before=before)
            before, seen = before + len(lines), seen + len(rows)
        if seen != (claimed := sum(self.counts.values())):
            raise damaged(self.path, f"the header claims {claimed} rows, {seen} follow")

    @cached_property
    def _vertex_span(self) -> slice:
        spans, start = {}, self.body_start
        for element in self.ply:
            spans[element.name] = slice(start, start := start + self._size(element, start))
        return spans["vertex"]

    def _size(self, element: PlyElement, start: int) -> int:
        count, lists = self.counts[element.name], _has_lists(element)
        least = count * (1 if lists else element.dtype().itemsize)
        if start + least > self.path.stat().st_size:
            raise damaged(self.path, f"no room for the {count} {element.name} rows in the header")
        if not lists:
            return least
        if (size := self._measure_uniform_lists(element, start)) is not None:
            return size
        # Rows with lists vary in size, so the only way to their end is to read them.
        alone = PlyElement(element.name, element.properties, count)
        header = f"{PlyData([alone], byte_order=self.ply.byte_order).header}\n".encode()
        stream = io.BytesIO(header + np.fromfile(self.path, np.uint8, offset=start).data)
        self._plyfile(stream)
        return stream.tell() - len(header)

    def _measure_uniform_lists(self, element: PlyElement, start: int) -> int | None:
        """Return the byte size of `element` if its rows are single lists of one length."""
        if len(element.properties) > 1 or not (count := self.counts[element.name]):
            return None
        length_type, item_type = map(
            np.dtype, element.properties[0].list_dtype(self.ply.byte_order)
        )
        data = np.memmap(self.path, mode="r", offset=start)
        if length_type.kind == "f" or len(data) < length_type.itemsize:
            return None
        length = int(data[: length_type.itemsize].view(length_type)[0])
        row_size = length_type.itemsize + length * item_type.itemsize
        if length < 0 or count * row_size > len(data):
            return None
        lengths = np.ndarray(count, length_type, data, strides=(row_size,))
        return count * row_size if (lengths == length).all() else None


def _has_lists(element: PlyElement) -> bool:
    return any(isinstance(prop, PlyListProperty) for prop in element.properties)


def _narrowed(values: np.ndarray, declared: np.dtype) -> np.ndarray:
    """`values` in their declared type, unless that would change a whole number."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = values.astype(declared)
    rounded = declared.kind == "f" and values.dtype.kind == "f" and (values % 1).any()
    return narrow if rounded or (narrow == values).all() else values
