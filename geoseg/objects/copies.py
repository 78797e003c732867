"""Copies of scans in which each point has the id of its object, or 0."""

from pathlib import Path

import numpy as np

from geoseg.gis.classified import ClassifiedScans
from geoseg.grids.keys import find
from geoseg.grids.piles import Piles, groups
from geoseg.io.finding import get_output_names
from geoseg.io.outputs import OutputGuard
from geoseg.io.scan_file import Fields, ScanFile
from geoseg.io.scans import files_written
from geoseg.objects.columns import Columns
from geoseg.progress import note, track

MEMBER = np.dtype([("key", "i8"), ("id", "i8")])

_FIELD = "instance"


class Copies:
    """Making one claims its files in `directory`."""

    def __init__(
        self, scans: ClassifiedScans, columns: Columns, directory: Path, guard: OutputGuard
    ) -> None:
        self._scans, self._columns, self._directory, self._guard = scans, columns, directory, guard
        for scan in scans.scans:
            scan.check_fit(_FIELD, np.ones(1, np.int64))
        names = get_output_names([scan.path for scan in scans.scans])
        self._targets = {path: directory / name for path, name in names.items()}
        parts = [part for target in self._targets.values() for part in files_written(target)]
        guard.claim(parts, "--instances")

    @staticmethod
    def remember(members: Piles, columns: np.ndarray, ids: np.ndarray) -> None:
        records = np.empty(len(ids), MEMBER)
        records["key"], records["id"] = columns["key"], ids
        members.deal(columns["tile"][ids > 0], records[ids > 0])

    def write(self, members: Piles) -> None:
        for scan in track(self._scans.scans, "Writing instances"):
            self._write(scan, members)
        note(f"Wrote copies with the field '{_FIELD}' to {self._directory}")

    def _write(self, scan: ScanFile, members: Piles) -> None:
        chunks = self._scans.chunks(scan)

        def values(count: int) -> Fields:
            rows, tiles, keys = self._columns.of_points(next(chunks))
            ids = np.zeros(count, np.int32)
            for tile, some in groups(tiles):
                known = members.take(tile)
                order = np.argsort(known["key"])
                ids[rows[some]] = np.append(known["id"][order], 0)[
                    find(known["key"][order], keys[some])
                ]
            if _FIELD in scan.names:
                scan.check_fit(_FIELD, ids.astype(np.int64))
            return {_FIELD: ids}

        target = self._targets[scan.path]
        with self._guard.transaction() as publish:
            scan.save(target, {_FIELD: np.dtype(np.int32)}, values, publish)
        for remark in scan.notes:
            note(f"{target}: {remark}")
