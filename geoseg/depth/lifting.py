"""`geoseg depth lift`."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from geoseg.camera import Camera, Frame, fuse, read_image
from geoseg.camera.calibration import read_pose
from geoseg.camera.images import IMAGE_SUFFIXES, check_same_size
from geoseg.depth.pictures import cloud_picture
from geoseg.depth.shoot import CLOUD_SUFFIXES, Shoot, about, is_image_name
from geoseg.errors import InputError
from geoseg.options import job
from geoseg.options.depth import LiftOptions
from geoseg.progress import note

_WORD = re.compile("depths?", re.IGNORECASE)
_PHOTOGRAPHS, _POSES = ("color", "colour", "rgb", "image", "images", ""), ("pose", "poses", "")


@dataclass(frozen=True)
class _Files:
    depth: Path
    image: Path | None
    pose: Path | None


@job(LiftOptions)
def lift(options: LiftOptions) -> Path:
    """Fuse depth images into a cloud, and return its path. See `LiftOptions`."""
    files = _frames(options)
    shoot = Shoot(
        options, CLOUD_SUFFIXES, [p for frame in files for p in vars(frame).values() if p]
    )
    frames = _Frames(files, shoot, options)
    with about(options.input_paths()[0]):
        cloud = fuse(frames, cell=options.cell)
    shoot.save_points(cloud)
    if files[0].image is None:
        note("No photographs were found, so the points have no colour")
    if frames[0].camera.pose[2, 1] > -0.3:
        note("The first frame's up is not the z of its pose's world, which the other commands need")
    shoot.save_picture(lambda: cloud_picture(cloud, frames[0].camera, frames[0].depth.shape))
    return shoot.out


@dataclass(frozen=True)
class _Frames(Sequence[Frame]):
    """Read as they are asked for."""

    files: list[_Files]
    shoot: Shoot
    options: LiftOptions

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: Any) -> Any:
        files, camera = self.files[number], self.shoot.calibration.camera
        if files.pose is not None:
            camera = Camera(camera.intrinsics, read_pose(files.pose))
        depth = self.shoot.read_depth(files.depth)
        self.shoot.check_calibrated(depth)
        if (image := files.image and read_image(files.image)) is not None:
            check_same_size({files.depth: depth, files.image: image})
        return Frame(
            camera, camera.distance_to_depth(depth) if self.options.along_rays else depth, image
        )


def _frames(options: LiftOptions) -> list[_Files]:
    found = (path for given in options.input_paths() for path in _depth_images(given))
    paths, find = (
        [path for path in dict.fromkeys(found) if path != options.picture],
        _Companions().find,
    )
    files = [
        _Files(p, find(p, _PHOTOGRAPHS, IMAGE_SUFFIXES), find(p, _POSES, [".txt"])) for p in paths
    ]
    if len(files) == 1:
        given = {name: Path(path) for name in ("image", "pose") if (path := getattr(options, name))}
        return [replace(files[0], **given)]
    if options.image or options.pose:
        raise InputError("--image and --pose are for a single frame; name the files as in --help")
    for frame in files:
        if frame.pose is None:
            raise InputError(
                f"{frame.depth}: it has no pose, which each of several frames needs; "
                "name them as in 0001.depth.png and 0001.pose.txt"
            )
    return files


def _depth_images(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    images = [
        path
        for path in [*given.glob("*"), *given.glob("*/*")]
        if is_image_name(path) and path.name[0] != "."
    ]
    found = sorted(
        path for path in images if _WORD.search(path.name) or _WORD.fullmatch(path.parent.name)
    )
    if not found:
        raise InputError(f"{given}: no image there has depth in its name; name the depth images")
    return found


class _Companions:
    """Finds a frame's other files, whose names or folders have another word in place of depth."""

    def __init__(self) -> None:
        self._listing = functools.cache(
            lambda folder: {p.name.lower(): p for p in folder.glob("*")}
        )

    def find(self, depth: Path, words: Iterable[str], suffixes: Sequence[str]) -> Path | None:
        folder, own = depth.absolute().parent, depth.stem.lower()
        for word in words:
            stem = _WORD.sub(word, own).strip("._-")
            homes = [folder] * (stem != own)
            if _WORD.fullmatch(folder.name) and word in self._listing(folder.parent):
                homes.append(self._listing(folder.parent)[word])
            for home, suffix in product(homes, suffixes):
                if path := self._listing(home).get(stem + suffix):
                    return path
        return None
