"""`geoseg depth paint`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoseg import io
from geoseg.atomic import temporary_path
from geoseg.camera import read_image
from geoseg.camera.images import read_channel
from geoseg.depth.pictures import cloud_picture, label_colours
from geoseg.depth.shoot import CLOUD_SUFFIXES, Shoot
from geoseg.errors import InputError
from geoseg.io.conversion import as_format
from geoseg.io.labels import label_field_of
from geoseg.io.las_colour import with_colour_fields
from geoseg.io.names import COLOURS
from geoseg.io.scan_file import Fields, ScanFile
from geoseg.io.scans import FORMATS, is_las_name, writable_name
from geoseg.options import job
from geoseg.options.depth import PaintOptions
from geoseg.progress import note

_DRAWN_POINTS = 2_000_000
_RANGES = {1: "f4", 0xFF: "u1", 0xFFFF: "u2"}


@job(PaintOptions)
def paint(options: PaintOptions) -> Path:
    """Write a copy of a scan with an image's colours or labels. See `PaintOptions`."""
    shoot = Shoot(options, CLOUD_SUFFIXES)
    scan, camera = shoot.scan(options.scan), shoot.calibration.camera
    brush = (_labels if options.labels else _colours)(options, scan)
    depth_image = shoot.sparse_depth(scan.path, Path(options.image), brush.image)
    chunks, shown = scan.chunks(brush.sources.values()), list[tuple[np.ndarray, np.ndarray]]()
    painted = total = 0

    def values(count: int) -> Fields:
        nonlocal painted, total
        cloud = next(chunks)
        found, seen = camera.sample(brush.image, xyz := cloud.metres(), depth_image)
        if options.labels:
            seen &= found[:, 0] != options.void
        if options.picture and painted < _DRAWN_POINTS:
            colours = label_colours(found[seen, 0]) if options.labels else found[seen]
            shown.append((xyz[seen], colours))
        painted, total = painted + seen.sum(), total + count
        return brush.fields(cloud, found, seen)

    with temporary_path(shoot.out) as scratch_directory:
        scratch_directory.mkdir()
        needs_room = not options.labels and is_las_name(shoot.out)
        source = with_colour_fields(scan, scratch_directory) if needs_room else scan
        writer = as_format(source, shoot.out.suffix.lower())
        codes = (
            np.setdiff1d(brush.image, [options.void] * (options.void is not None))
            if options.labels
            else np.zeros(1)
        )
        for name in brush.sources:
            writer.check_fit(name, codes.astype(np.int64))
        writer.save(shoot.out, dict.fromkeys(brush.sources, brush.kind), values, shoot.publish)
    summary = f"Wrote {shoot.out}: the image shows {painted:,} of {total:,} points"
    note("; ".join([summary, *writer.notes]))

    def draw() -> np.ndarray:
        xyz, colours = map(np.concatenate, zip(*shown, strict=True))
        cloud = io.PointCloud(xyz, dict(zip(COLOURS, colours.T, strict=True)))
        return cloud_picture(cloud, camera, brush.image.shape)

    shoot.save_picture(draw)
    return shoot.out


@dataclass(frozen=True)
class _Brush:
    """`sources` maps each field to write to the one whose values hidden points keep."""

    image: np.ndarray
    sources: dict[str, str]
    kind: np.dtype
    new_gain: float = 1
    old_gain: float = 1

    def fields(self, cloud: io.PointCloud, found: np.ndarray, seen: np.ndarray) -> Fields:
        fields = {}
        for (name, source), new in zip(self.sources.items(), found.T, strict=True):
            old = (
                cloud.codes(source)
                if source in cloud.fields and self.kind.kind == "i"
                else cloud.fields.get(source, 0)
            )
            mixed = np.where(seen, new * float(self.new_gain), old * float(self.old_gain))
            fields[name] = (mixed if self.kind.kind == "f" else np.rint(mixed)).astype(self.kind)
        return fields


def _labels(options: PaintOptions, scan: ScanFile) -> _Brush:
    image = read_channel(options.image, "class codes")[..., None]
    if image.dtype.kind == "f" or Path(options.image).suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"{options.image}: it cannot hold exact codes; give integers in a PNG")
    source = label_field_of(scan.names, options.label_field)
    standard = is_las_name(Path(options.out)) and options.label_field is None
    name = "classification" if standard else writable_name(scan.path, source)
    return _Brush(image, {name: source}, np.dtype(np.int32))


def _colours(options: PaintOptions, scan: ScanFile) -> _Brush:
    """New colours take the range of the old. Another format gets its own: 16 bits for LAS."""
    out, brightest = Path(options.out), 0.0
    if set(COLOURS) <= set(scan.names):
        for cloud in scan.chunks(COLOURS):
            brightest = max(brightest, *(cloud.fields[name].max(initial=0) for name in COLOURS))
    old = next(full for full in _RANGES if brightest <= full or full == 0xFFFF)
    stays = brightest > 0 and FORMATS[out.suffix.lower()] == FORMATS[scan.path.suffix.lower()]
    new = old if stays else 0xFFFF if is_las_name(out) else 0xFF
    sources = {name: name for name in COLOURS}
    return _Brush(read_image(options.image), sources, np.dtype(_RANGES[new]), new / 0xFF, new / old)
