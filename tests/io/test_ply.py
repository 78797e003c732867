import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plyfile import PlyData, PlyElement

from geoseg.errors import InputError
from geoseg.io import check_labels_fit, read, write_labels

ENCODINGS = [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}]


def vertices(count, kind="u1", extra=()):
    fields = [("x", "f8"), ("y", "f8"), ("z", "f4"), ("scalar_Class", kind), ("echo", "i2"), *extra]
    rows, rng = np.zeros(count, fields), np.random.default_rng(count)
    for name in rows.dtype.names:
        rows[name] = rng.integers(0, 256, count) / (8 if name in "xyz" else 1)
    return rows


def ply_bytes(rows, encoding, faces_first=False):
    faces = np.array([([0, 1, 2],), ([2, 1, 0],)], [("vertex_indices", "i4", 3)])
    elements = [PlyElement.describe(rows, "vertex"), PlyElement.describe(faces, "face")]
    stream = io.BytesIO()
    PlyData(elements[:: -1 if faces_first else 1], comments=["a note"], **encoding).write(stream)
    return stream.getvalue()


@given(
    st.integers(0, 30),
    st.sampled_from(["u1", "i2", "u4", "f4", "f8"]),
    st.sampled_from(ENCODINGS),
    st.booleans(),
)
def test_reading_is_exact_and_only_the_label_changes(folder, count, kind, encoding, faces_first):
    source, target = folder / "in.ply", folder / "out.ply"
    rows, labels = vertices(count, kind), np.arange(count)
    source.write_bytes(ply_bytes(rows, encoding, faces_first))
    cloud = read(source)
    assert cloud.xyz.tolist() == [list(row[:3]) for row in rows.tolist()]
    assert cloud.fields["class"].dtype == np.dtype(kind)
    assert cloud.codes("class").tolist() == rows["scalar_Class"].tolist()

    write_labels(source, target, "class", labels)
    rows["scalar_Class"] = labels
    assert target.read_bytes() == ply_bytes(rows, encoding, faces_first)

    write_labels(source, target, "guess", labels)
    rows = vertices(count, kind, [("scalar_guess", "i4")])
    rows["scalar_guess"] = labels
    assert target.read_bytes() == ply_bytes(rows, encoding, faces_first)


def test_ascii_keeps_its_spelling(tmp_path):
    text = (
        "ply \r\nformat ascii 1.0\r\nelement vertex 1\r\ncomment relevé\r\nproperty float32 x\r\n"
        "property float y\r\nproperty float z\r\n{}end_header\r\n1.50  6277567.19 3e0{} \r\n"
    )
    (tmp_path / "a.ply").write_bytes(text.format("", "").encode())
    assert read(tmp_path / "a.ply").xyz.tolist() == [[1.5, 6277567.19, 3]]
    write_labels(tmp_path / "a.ply", tmp_path / "b.ply", "label", np.array([7]))
    assert (tmp_path / "b.ply").read_bytes() == text.format("property int label\r\n", " 7").encode()


@pytest.mark.parametrize(
    ("kind", "fits", "too_big"), [("u1", 255, 256), ("u4", 0, -1), ("f4", 2**24, 2**24 + 1)]
)
def test_a_narrow_property_refuses_a_code(tmp_path, kind, fits, too_big):
    (tmp_path / "a.ply").write_bytes(ply_bytes(vertices(3, kind), {}))
    check_labels_fit(tmp_path / "a.ply", "class", [fits])
    check_labels_fit(tmp_path / "a.ply", "guess", [too_big, 2**40])
    with pytest.raises(InputError, match=f"cannot hold code {too_big}"):
        check_labels_fit(tmp_path / "a.ply", "class", [fits, too_big])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_cut_off_file_or_a_wild_count_is_refused(tmp_path, encoding):
    whole = ply_bytes(vertices(5), encoding)
    wild = [whole.replace(count, count + b"000000000") for count in (b"vertex 5", b"face 2")]
    for data in [*wild, *(whole[:size] for size in range(3, len(whole) - 8, 7))]:
        (tmp_path / "a.ply").write_bytes(data)
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path / "a.ply")


def test_vertices_need_finite_coordinates(tmp_path):
    rows = vertices(3)
    rows["y"][1] = np.nan
    whole = ply_bytes(rows, {})
    for data, cause in [
        (whole, "at point 2"),
        (whole.replace(b"float z", b"float w"), "x, y and z"),
    ]:
        (tmp_path / "a.ply").write_bytes(data)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("comment", "field", "expected"),
    [
        ("Created by CloudCompare", "label", "scalar_label"),
        ("Created by CloudCompare", "red", "red"),
        ("a note", "label", "label"),
    ],
)
def test_a_new_scalar_field_has_the_prefix_of_cloudcompare(tmp_path, comment, field, expected):
    vertex = PlyElement.describe(np.zeros(2, [(axis, "f4") for axis in "xyz"]), "vertex")
    PlyData([vertex], comments=[comment]).write(tmp_path / "a.ply")
    write_labels(tmp_path / "a.ply", tmp_path / "b.ply", field, np.array([2, 6]))
    assert PlyData.read(tmp_path / "b.ply")["vertex"][expected].tolist() == [2, 6]
    assert read(tmp_path / "b.ply").codes(field).tolist() == [2, 6]


def test_a_property_name_may_be_utf_8(tmp_path):
    data = ply_bytes(vertices(3), {}).replace(b"echo", "scalar_Densité".encode())
    (tmp_path / "a.ply").write_bytes(data)
    assert read(tmp_path / "a.ply").fields["densité"].tolist() == vertices(3)["echo"].tolist()


@pytest.mark.parametrize("lengths", [(3, 3, 3), (3, 4, 2), (4, 3, 3)])
def test_vertices_are_found_after_faces_of_any_length(tmp_path, lengths):
    faces = np.array([(np.arange(n, dtype="i4"),) for n in lengths], [("vertex_indices", "O")])
    elements = [PlyElement.describe(faces, "face"), PlyElement.describe(vertices(5), "vertex")]
    PlyData(elements).write(tmp_path / "a.ply")
    assert read(tmp_path / "a.ply").xyz[:, 0].tolist() == vertices(5)["x"].tolist()


def test_a_space_in_a_property_name_is_named(tmp_path):
    (tmp_path / "a.ply").write_bytes(ply_bytes(vertices(3), {}).replace(b"echo", b"echo width"))
    with pytest.raises(InputError, match="line 9 has a space"):
        read(tmp_path / "a.ply")
