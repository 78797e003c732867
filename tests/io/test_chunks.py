"""Reading and writing a chunk at a time gives what one chunk gives."""

import struct

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.errors import InputError
from geoseg.io import find_scans, open_scan, read, write_labels
from tests.io.test_las import write_random
from tests.io.test_ply import ENCODINGS, ply_bytes, vertices


def write_scan(folder, kind, count):
    if kind in (".las", ".laz"):
        write_random(path := folder / f"in{kind}", count=count)
    elif kind == ".bin":
        rng = np.random.default_rng(count)
        rng.random((count, 4), np.float32).tofile(path := folder / "in.bin")
        rng.integers(2**32, size=count, dtype="u4").tofile(path.with_suffix(".label"))
    elif isinstance(kind, dict):
        (path := folder / "in.ply").write_bytes(ply_bytes(vertices(count), kind, count % 2))
    else:
        rows = [f"{n}.5;{n};1;{n % 3}{kind * (1 + n % 2)}" for n in range(count)]
        (path := folder / "in.csv").write_bytes(f"x;y;z;label{kind}{''.join(rows)}".encode())
    return path


@given(
    st.sampled_from([".las", ".laz", ".bin", "\n", "\r\n", "\r", *ENCODINGS]),
    st.integers(1, 60),
    st.integers(1, 40),
    st.sampled_from(["label", "guess"]),
)
def test_the_size_of_chunks_changes_nothing(folder, kind, count, size, field):
    source, labels = write_scan(folder, kind, count), np.arange(count)
    whole, targets = read(source), [folder / f"{name}{source.suffix}" for name in "ab"]
    write_labels(source, targets[0], field, labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("geoseg.io.scan_file.CHUNK_POINTS", size)
        patch.setattr("geoseg.io.lines._BLOCK_BYTES", 40 + size)
        write_labels(source, targets[1], field, labels)
        np.testing.assert_equal(vars(read(source)), vars(whole))
        for chunk in open_scan(source).chunks(numbers={1, 3}):
            rows = slice(chunk.first, chunk.first + len(chunk.xyz))
            np.testing.assert_array_equal(chunk.xyz, whole.xyz[rows])
    assert targets[0].read_bytes() == targets[1].read_bytes()
    assert read(targets[1]).codes("label" if kind == ".bin" else field).tolist() == labels.tolist()


@pytest.mark.parametrize("name", ["ign/town_buildings.copc.laz", "laspy/autzen_trim.laz"])
def test_chunks_of_real_laz_files_can_be_skipped(real_data, monkeypatch, name):
    monkeypatch.setattr("geoseg.io.scan_file.CHUNK_POINTS", 7001)
    expected = laspy.read(path := real_data / "formats" / name)
    chunks = list(open_scan(path).chunks(["intensity"], {2, 3, 7}))
    assert len(chunks) == 3
    for chunk in chunks:
        rows = slice(chunk.first, chunk.first + 7001)
        np.testing.assert_array_equal(chunk.xyz, expected.xyz[rows])
        np.testing.assert_array_equal(chunk.fields["intensity"], expected.intensity[rows])


def test_faults_in_later_chunks_name_their_place(tmp_path, monkeypatch):
    monkeypatch.setattr("geoseg.io.lines._BLOCK_BYTES", 50)
    for row, place in [("1 two 3", "line 42 "), ("1 2", "line 42 "), ("1 nan 3", "point 41;")]:
        (tmp_path / "a.xyz").write_text("\n" + "1 2 3\n" * 40 + f"{row}\n1 2 3\n")
        with pytest.raises(InputError, match=place):
            read(tmp_path / "a.xyz")


def test_a_laz_chunk_that_claims_billions_of_points_is_refused(tmp_path):
    write_random(path := tmp_path / "a.laz")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"laszip encoded") + 52 + 12, 4_000_000_000)
    struct.pack_into("<Q", data, 247, 4_000_000_000)
    path.write_bytes(data)
    with pytest.raises(InputError, match="cut off"):
        read(path)


def test_a_kitti_copy_keeps_its_frame_and_instances(tmp_path):
    (frames := tmp_path / "00" / "velodyne").mkdir(parents=True)
    (tmp_path / "00" / "labels").mkdir()
    (tmp_path / "00" / "poses.txt").write_text("1 0 0 0\n")
    source = write_scan(frames, ".bin", 9)
    labels = source.with_suffix(".label").rename(tmp_path / "00" / "labels" / "in.label")
    assert find_scans([tmp_path]) == [source]
    write_labels(source, tmp_path / "out.bin", "label", np.arange(9))
    assert (tmp_path / "out.bin").read_bytes() == source.read_bytes()
    before, after = (np.fromfile(path, "<u4") for path in (labels, tmp_path / "out.label"))
    assert after.tolist() == (before >> 16 << 16 | np.arange(9)).tolist()
    with pytest.raises(InputError, match="would replace"):
        write_labels(source, labels.with_suffix(".bin"), "label", np.arange(9))
    with pytest.raises(InputError, match="cannot hold code 65536"):
        write_labels(source, tmp_path / "out.bin", "label", np.full(9, 65536))


def test_what_is_no_kitti_frame_is_refused(tmp_path):
    path = write_scan(tmp_path, ".bin", 9)
    path.with_suffix(".label").write_bytes(bytes(8))
    with pytest.raises(InputError, match="a label for each point"):
        read(path)
    path.with_suffix(".label").unlink()
    for rows in (7, 8):
        np.tile(np.float32([-3, 2, -1, 0.5, 4]), rows).tofile(path)
        with pytest.raises(InputError, match="not a KITTI frame"):
            read(path)


def test_patterns_find_scans(tmp_path):
    for name in ["a/1.laz", "a/b/2.laz", "a/2.label", "a/.3.laz", "c[1].laz"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for pattern, names in [("**/?.laz", "1 2"), ("a/*", "1 2"), ("c[1].laz", "c[1]")]:
        assert [path.stem for path in find_scans([tmp_path / pattern])] == names.split()
    with pytest.raises(InputError, match="no scans"):
        find_scans([tmp_path / "*.ply"])


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("claimed", [0, 1000])
def test_a_header_that_claims_too_few_points_is_refused(tmp_path, suffix, claimed):
    write_random(path := tmp_path / f"a{suffix}", count=51_000)
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 247, claimed)
    path.write_bytes(data)
    with pytest.raises(InputError, match="more follow"):
        read(path)


@pytest.mark.parametrize("names", ["Easting,Northing,Elevation", "X (m),Y (m),Z (m)"])
def test_a_header_in_other_words_gains_the_new_column(tmp_path, names):
    (tmp_path / "a.csv").write_text(f"Site, day, crew\n{names}\n1,2,3\n")
    write_labels(tmp_path / "a.csv", tmp_path / "b.csv", "label", np.array([6]))
    assert (tmp_path / "b.csv").read_text() == f"Site, day, crew\n{names},label\n1,2,3,6\n"
