"""New files follow the specification of their format."""

import laspy
import numpy as np
import pytest

from geoseg.errors import InputError
from geoseg.io import PointCloud, read, write, write_labels

XYZ = np.arange(9.0).reshape(3, 3)


def make_grey_fields(values):
    return dict.fromkeys(("red", "green", "blue"), values)


@pytest.mark.parametrize(
    ("grey", "expected"),
    [
        (np.uint8([0, 51, 255]), [0, 13107, 65535]),
        (np.int64([0, 51, 255]), [0, 13107, 65535]),
        (np.float32([0, 51, 255]), [0, 13107, 65535]),
        (np.float32([np.nan, 0.2, 1]), [0, 13107, 65535]),
        (np.int64([0, 51, 60000]), [0, 51, 60000]),
        (np.uint16([0, 51, 255]), [0, 51, 255]),
    ],
)
def test_las_colour_has_16_bits(tmp_path, grey, expected):
    write(PointCloud(XYZ, make_grey_fields(grey)), tmp_path / "a.las")
    las = laspy.read(tmp_path / "a.las")
    assert [las[name].tolist() for name in ("red", "green", "blue")] == [expected] * 3
    assert not list(las.point_format.extra_dimensions)


def test_pts_has_a_count_and_its_own_column_order(tmp_path):
    fields = make_grey_fields(np.uint16([0, 13107, 65535])) | {"intensity": np.array([-9, 8, 7])}
    write(PointCloud(XYZ, fields), tmp_path / "a.pts")
    lines = (tmp_path / "a.pts").read_text().splitlines()
    assert lines[::2] == ["3", "3.0 4.0 5.0 8 51 51 51"] and len(lines) == 4


@pytest.mark.parametrize("names", [[], ["intensity"], ["label"], ["red", "green", "blue"]])
def test_pts_outputs_are_read_back_with_their_names(tmp_path, names):
    fields = {name: np.array([2, 6, 255]) for name in names}
    write(PointCloud(XYZ, fields), tmp_path / "a.pts")
    write_labels(tmp_path / "a.pts", tmp_path / "b.pts", "guess", np.arange(3))
    assert (tmp_path / "b.pts").read_text().startswith("3\n")
    np.testing.assert_equal(read(tmp_path / "b.pts").fields, fields | {"guess": np.arange(3)})


def test_the_content_matches_the_suffix(tmp_path):
    write(PointCloud(XYZ), source := tmp_path / "a.las")
    write_labels(source, tmp_path / "b.laz", "classification", np.arange(3))
    assert laspy.read(tmp_path / "b.laz").header.are_points_compressed
    for name, cause in [("c.ply", "end it in .las"), ("c.copc.laz", "only the copy of a COPC")]:
        with pytest.raises(InputError, match=cause):
            write_labels(source, tmp_path / name, "classification", np.arange(3))
    with pytest.raises(InputError, match="only the copy of a COPC"):
        write(PointCloud(XYZ), tmp_path / "c.copc.laz")
    assert not list(tmp_path.glob("c.*"))
