"""KITTI frames: four float32 for each point in `.bin`, and a uint32 for each in `.label`."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from geoseg.errors import InputError
from geoseg.io.checks import check_stored, damaged
from geoseg.io.records import is_output
from geoseg.io.scan_file import Fields, Kinds, Piece, Publish, ScanFile, Values, chunk_spans
from geoseg.io.scans import is_kitti_name

_POINT = np.dtype([("xyz", "<f4", 3), ("remission", "<f4")])
_LABEL = np.dtype([("label", "<u2"), ("instance", "<u2")])


def label_files(path: Path) -> list[Path]:
    """Those of a frame: beside it, or in a `labels` folder beside its own, unless predicted."""
    if not is_kitti_name(path):
        return []
    beside = path.with_suffix(".label")
    apart = path.absolute().parent.parent / "labels" / beside.name
    return [beside] * beside.is_file() + [apart] * (apart.is_file() and not is_output(apart))


class Scan(ScanFile):
    kind = "KITTI"
    has_units = True
    truth_fields = ("instance",)

    def __init__(self, path: Path, columns: Sequence[str] | None) -> None:
        self.path = path
        self._count, rest = divmod(path.stat().st_size, _POINT.itemsize)
        if rest:
            raise self._not_kitti()
        self._labels = next(iter(label_files(path)), None)
        self.names = ["remission", "label", "instance"] if self._labels else ["remission"]
        if self._labels and self._labels.stat().st_size != self._count * _LABEL.itemsize:
            raise damaged(self._labels, f"it does not hold a label for each point of {path.name}")

    def files(self) -> list[Path]:
        return [self.path, self._labels] if self._labels else [self.path]

    def pieces(self, fields: Collection[str] | None) -> Iterator[Piece]:
        for first, count in chunk_spans(self._count):
            yield count, partial(self._decode, first, count)

    def check_fit(self, field: str, codes: np.ndarray, others: Collection[str] = ()) -> None:
        if others or field == "remission":
            raise InputError(
                f"{self.path}: a KITTI frame has room for a label only; add --format ply or laz"
            )
        check_stored(self.path, field, codes, codes.astype(np.uint16), "16 bits in KITTI")

    def save(self, target: Path, kinds: Kinds, values: Values, publish: Publish) -> None:
        """Write the frame and its `.label` file. A field other than `instance` is the label."""
        with publish(target) as frame:
            shutil.copyfile(self.path, frame)
            with publish(target.with_suffix(".label")) as labels, labels.open("wb") as out:
                for first, count in chunk_spans(self._count):
                    records = self._label_records(first, count)
                    for name, codes in values(count).items():
                        records["instance" if name == "instance" else "label"] = codes
                    out.write(records.data)

    def _decode(self, first: int, count: int) -> tuple[np.ndarray, Fields]:
        points = np.fromfile(self.path, _POINT, count, offset=first * _POINT.itemsize)
        # With other than four values to a point, coordinates land in this column.
        if not (points["remission"] >= 0).all():
            raise self._not_kitti()
        labels = self._label_records(first, count)
        fields = {name: (points if name == "remission" else labels)[name] for name in self.names}
        return points["xyz"].astype(np.float64), fields

    def _label_records(self, first: int, count: int) -> np.ndarray:
        if self._labels is None:
            return np.zeros(count, _LABEL)
        return np.fromfile(self._labels, _LABEL, count, offset=first * _LABEL.itemsize)

    def _not_kitti(self) -> InputError:
        return InputError(
            f"{self.path}: cut off, or not a KITTI frame of float32 x, y, z and remission; "
            "copy it again, or export it as LAS or PLY"
        )
