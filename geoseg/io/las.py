"""LAS 1.0 to 1.4, LAZ and COPC."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import laspy
import numpy as np
from laspy import DecompressionSelection as Layer
from laspy.point.dims import DimensionInfo, DimensionKind

from geoseg.errors import InputError
from geoseg.io.checks import check_stored, new_field_type
from geoseg.io.copc import check_not_copc_name, is_copc_name
from geoseg.io.las_crs import declared_crs
from geoseg.io.las_envelope import Envelope
from geoseg.io.las_extra_bytes import MAX_DESCRIPTOR_COUNT, ExtraBytes
from geoseg.io.las_points import PointReader, decoding
from geoseg.io.names import AXES, field_names
from geoseg.io.scan_file import Fields, Kinds, Piece, Publish, ScanFile, Values, chunk_spans

# LAZ stores point formats 6 to 10 in layers, and those not asked for need no decoding.
_LAYERS = {
    "return_number": Layer.XY_RETURNS_CHANNEL,
    "number_of_returns": Layer.XY_RETURNS_CHANNEL,
    "classification": Layer.CLASSIFICATION,
    "withheld": Layer.FLAGS,
    "intensity": Layer.INTENSITY,
} | dict.fromkeys(("red", "green", "blue"), Layer.RGB)


class Scan(ScanFile):
    """`compress` makes the copy LAZ or LAS, where by default it is what the file is."""

    def __init__(
        self, path: Path, columns: Sequence[str] | None, compress: bool | None = None
    ) -> None:
        self.path = path
        with decoding(path):
            self.envelope = envelope = Envelope(path)
            self.header = header = envelope.parse_header()
            envelope.check_holds(header.point_count)
            self._extra_bytes = ExtraBytes(
                envelope.point_format_id, envelope.point_size, envelope.get_descriptors()
            )
            self.point_format = self._extra_bytes.point_format
            self.point_format.dtype()  # Raises if the descriptors form no valid record.
        self.compress = envelope.compressed if compress is None else compress
        parts = [
            (dimension, element)
            for dimension in self.point_format.dimensions
            for element in range(dimension.num_elements)
        ]
        names = field_names(f"{d.name}_{i}" if d.num_elements > 1 else d.name for d, i in parts)
        self.parts = dict(zip(names, parts, strict=True))
        self.names = [name for name in names if name not in AXES]
        self.crs, self.crs_wkt, self.units = declared_crs(header)
        self.has_units = self.crs is not None
        container = "COPC" if envelope.copc_index else "LAZ" if envelope.compressed else "LAS"
        self.kind = f"{container} {header.version}, point format {self.point_format.id}"

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        names = [name for name in self.names if fields is None or name in fields]
        layers = Layer.XY_RETURNS_CHANNEL | Layer.Z
        for name in names:
            standard = self.parts[name][0].is_standard
            layers |= _LAYERS.get(name, Layer.all()) if standard else Layer.ALL_EXTRA_BYTES
        with self._open_points(layers) as reader:
            for first, count in chunk_spans(self.header.point_count):
                yield count, partial(self._decode, reader, first, count, names)

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        free_count = max(MAX_DESCRIPTOR_COUNT - self._extra_bytes.field_count, 0)
        if (added := len({field, *others} - set(self.parts))) > free_count:
            raise InputError(f"{self.path}: no room for {added} more extra fields; ask for fewer")
        if field not in self.parts:
            kind = new_field_type(codes)
            return check_stored(self.path, field, codes, codes.astype(kind), kind.name)
        dimension, element = self.parts[field]
        stored = _scaled(_unscaled(codes, dimension, element), dimension, element)
        storage = f"{dimension.num_bits // dimension.num_elements} bits"
        point_format = f"LAS point format {self.point_format.id}"
        check_stored(self.path, field, codes, stored, f"{storage} in {point_format}")

    def save(self, target: Path, kinds: Kinds, values: Values, publish: Publish) -> None:
        """Write a copy. That of a COPC file is COPC, unless `target` drops `.copc` or is LAS."""
        copc_index = self.envelope.copc_index
        if not self.compress or (is_copc_name(self.path) and not is_copc_name(target)):
            copc_index = None
        if not (copc_index or is_copc_name(self.path)):
            check_not_copc_name(target)
        if not copc_index and (self.envelope.copc_index or is_copc_name(target)):
            cause = "" if self.envelope.copc_index else ", because its source has no valid one"
            self.notes = (
                f"it is plain {'LAZ' if self.compress else 'LAS'}, with no COPC index{cause}",
            )
        added = {n: kind.newbyteorder("<") for n, kind in kinds.items() if n not in self.parts}
        descriptors = self._extra_bytes.describe_fields(added, self.names) if added else None
        extra_size = self.point_format.num_extra_bytes + sum(k.itemsize for k in added.values())
        with publish(target) as partial_path, partial_path.open("w+b") as out:
            self.envelope.write(
                out,
                self._changed_chunks(added, values),
                self.point_format.id,
                extra_size,
                compress=self.compress,
                descriptors=descriptors,
                copc_index=copc_index,
            )

    def iter_point_records(self) -> Iterator[laspy.PackedPointRecord]:
        """Yield the undecoded point records of each chunk."""
        with self._open_points(Layer.all()) as reader:
            for first, count in chunk_spans(self.header.point_count):
                yield reader.read(first, count)

    def _open_points(self, layers: Layer) -> closing[PointReader]:
        return closing(PointReader(self.envelope, self.point_format, layers))

    def _decode(
        self, reader: PointReader, first: int, count: int, names: list[str]
    ) -> tuple[np.ndarray, Fields]:
        points, xyz = reader.read(first, count), np.empty((count, 3))
        with np.errstate(over="ignore", invalid="ignore"):  # The caller refuses what is not finite.
            for axis, name in enumerate("XYZ"):
                scale, offset = self.header.scales[axis], self.header.offsets[axis]
                xyz[:, axis] = points.array[name] * scale + offset
        parts = {name: self.parts[name] for name in names}
        return xyz, {
            name: np.ascontiguousarray(_scaled(_raw(points, *part), *part))
            for name, part in parts.items()
        }

    def _changed_chunks(self, added: Kinds, values: Values) -> Iterator[np.ndarray]:
        for points in self.iter_point_records():
            fields = values(len(points))
            if not len(points):
                continue
            for name in fields.keys() - added.keys():
                dimension, element = self.parts[name]
                if dimension.kind == DimensionKind.BitField:
                    points[dimension.name] = fields[name]
                else:
                    _raw(points, dimension, element)[:] = _unscaled(
                        fields[name], dimension, element
                    )
            parts = [points.array, *(fields[name].astype(kind) for name, kind in added.items())]
            records = [part.view(np.uint8).reshape(len(points), -1) for part in parts]
            yield (np.hstack(records) if added else records[0]).ravel()


def _raw(points: laspy.PackedPointRecord, dimension: DimensionInfo, element: int) -> np.ndarray:
    """A field's stored values: a view of `points`, except for a bit field."""
    if dimension.kind == DimensionKind.BitField:
        return np.asarray(points[dimension.name])
    values = points.array[dimension.name]
    return values[:, element] if values.ndim > 1 else values


def _scaled(raw: np.ndarray, dimension: DimensionInfo, element: int) -> np.ndarray:
    if dimension.scales is None or dimension.offsets is None:
        return raw
    return raw * dimension.scales[element] + dimension.offsets[element]


def _unscaled(codes: np.ndarray, dimension: DimensionInfo, element: int) -> np.ndarray:
    if dimension.dtype is None or dimension.kind == DimensionKind.BitField:
        return codes & int(dimension.max)
    if dimension.scales is not None and dimension.offsets is not None:
        codes = np.round((codes - dimension.offsets[element]) / dimension.scales[element])
    with np.errstate(invalid="ignore"):
        return codes.astype(dimension.dtype.base)
