"""Directories as deliveries come."""

from pathlib import Path

import pytest

from geoseg.errors import InputError
from geoseg.io.finding import find_scans, get_output_names

DIGEST = "d41d8cd98f00b204e9800998ecf8427e"


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return [directory / name for name in contents]


def test_files_that_are_no_scans_are_skipped_and_named(tmp_path, capsys):
    scans = {
        "a.las": "",
        "b.txt": "Site\nSurveyor\nDate\nUnits\n1,5;2,5;3,5\n",
        "c.csv": "id,e,n,h,code\nCP1,1,2,3,iron pin\n",
        "d.csv": "X,Y,Z\n",
        "e.xyz": "damaged",
        "f.csv": "source,N,E,Z\n" + "a.las,1,2,3\n" * 3,
        "g.txt": "From a.las\n" + "1 2 3 a.las\n" * 3,
    }
    others = {
        "md5sums.txt": f"{DIGEST}  a.las\n",
        "sub/SHA.TXT": f"MD5 (a.las) = {DIGEST}\n",
        "files.csv": f"name,bytes,digest\na.las,1000,{DIGEST}\n",
        "a.las.asc": "-----BEGIN PGP SIGNATURE-----\n\nabc\n",
        "report.txt": "Flown in 2023.\n",
        "dem.asc": "NCOLS 3\nNROWS 1\nXLLCORNER 0\nYLLCORNER 0\nCELLSIZE 1\n1 2 3\n",
        "tiles.csv": "tile,xmin,ymin,xmax,ymax\n7,0,0,1000,1000\n",
        "counts.csv": "file,points,bytes,year\n" + "a.las,10,500,2024\n" * 2,
        "b.e57": "",
        "b.pcd": "",
        "b.ptx": "",
    }
    expected = write_files(tmp_path, scans)
    paths = write_files(tmp_path, others)
    assert find_scans([tmp_path]) == expected
    message = capsys.readouterr().err
    assert all(path.name in message for path in paths)
    assert find_scans(paths[:1]) == paths[:1]
    with pytest.raises(InputError, match=r"no scans there, only b\.e57"):
        find_scans([tmp_path / "*.e57"])


def test_what_lies_beside_kitti_frames_is_read_or_named(tmp_path, capsys):
    names = ["map.laz", "velodyne/0.bin", "labels/0.label", "poses.txt", "calib/0.txt"]
    paths = write_files(tmp_path, dict.fromkeys(names, "1 0 0 0\n"))
    assert find_scans([tmp_path]) == paths[:2]
    assert capsys.readouterr().err.endswith(": calib, poses.txt\n")


@pytest.mark.parametrize("pattern", ["", "**/*.las", "**"])
def test_link_cycles_are_visited_once(tmp_path, pattern):
    (scan,) = write_files(tmp_path, {"0/a.las": ""})
    for index in range(1, 12):
        (tmp_path / str(index)).mkdir()
    for index in range(12 * 12):
        (tmp_path / str(index // 12) / f"link{index}").symlink_to(tmp_path / str(index % 12))
    assert find_scans([tmp_path / pattern]) == [scan]


def test_a_link_to_itself_gets_one_line(tmp_path, refused):
    (tmp_path / "loop.las").symlink_to("loop.las")
    for path in (tmp_path, tmp_path / "loop.las"):
        assert "loop.las: Too many levels" in refused("info", path)


def test_subdirectories_are_kept_only_where_names_repeat():
    def get_names(*paths):
        return [name.as_posix() for name in get_output_names([*map(Path, paths)]).values()]

    assert get_names("in/2023/a.las", "in/2024/b.las") == ["a.las", "b.las"]
    assert get_names("in/2023/a.las", "in/2024/A.las", "in/b.las") == [
        "2023/a.las",
        "2024/A.las",
        "b.las",
    ]


def test_a_converted_copy_has_no_copc_name():
    assert [*get_output_names([Path("A.COPC.LAZ")], ".laz").values()] == [Path("A.laz")]
