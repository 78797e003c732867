import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoseg.errors import InputError
from geoseg.io import read, write_labels

COLUMNS = ["x", "y", "z", "label", "intensity"]
coordinates = st.integers(-(10**10), 10**10).map(lambda millimetres: millimetres / 1000)
codes = st.integers(0, 203000000)
points = st.lists(st.tuples(coordinates, coordinates, coordinates, codes, codes), min_size=1)
styles = st.fixed_dictionaries(
    {
        "marks": st.sampled_from(
            [(",", "."), (", ", ".")]
            + [(gap, decimal) for gap in (";", "\t", "|", " ", "   ", " ; ") for decimal in ".,"]
        ),
        "title": st.sampled_from(["", "Relevé du 3 mai 2024", "# 1 2 3", ";;"]),
        "header": st.sampled_from([None, "{}", '"{}"']),
        "newline": st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
        "bom": st.sampled_from(["", "\ufeff"]),
        "indent": st.sampled_from(["", "  "]),
        "trailing": st.booleans(),
        "last_newline": st.booleans(),
    }
)


def saved(rows, names, style):
    gap, decimal = style["marks"]
    table = [[style["header"].format(name) for name in names]] if style["header"] else []
    table += [[str(value).replace(".", decimal) for value in row] for row in rows]
    lines = [style["title"]] if style["title"] else []
    lines += [style["indent"] + gap.join(row) + gap * style["trailing"] for row in table]
    lines += [""] * style["last_newline"]
    return (style["bom"] + style["newline"].join(lines)).encode()


@settings(max_examples=150)
@given(points, styles)
def test_every_style_reads_alike_and_only_the_label_changes(folder, rows, style):
    source, target = folder / "in.TXT", folder / "out.txt"
    source.write_bytes(saved(rows, COLUMNS, style))
    cloud = read(source, COLUMNS)
    np.testing.assert_allclose(cloud.xyz, np.array(rows)[:, :3], rtol=1e-15)
    assert cloud.codes("label").tolist() == [row[3] for row in rows]

    labels = np.arange(len(rows))
    write_labels(source, target, "label", labels, COLUMNS)
    relabelled = [(*row[:3], label, row[4]) for row, label in zip(rows, labels, strict=True)]
    assert target.read_bytes() == saved(relabelled, COLUMNS, style)

    write_labels(source, target, "guess", labels, COLUMNS)
    extended = read(target, [*COLUMNS, "guess"])
    assert extended.codes("guess").tolist() == labels.tolist()
    assert extended.codes("intensity").tolist() == [row[4] for row in rows]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"1.50 2 3\r\n", b"1.50 2 3 7\r\n"),
        (b"1\t2\t3", b"1\t2\t3\t7"),
        (b"\xe9\n//X,Y,Z,Note\n1,2,3,\n", b"\xe9\n//X,Y,Z,Note,label\n1,2,3,,7\n"),
        (b'n,x,y,z,Label\n"a, b",1,2,3,2.00\n', b'n,x,y,z,Label\n"a, b",1,2,3,7\n'),
        (b"x\ty\tz\tn\tlabel\n1\t2\t3\t\t2\n", b"x\ty\tz\tn\tlabel\n1\t2\t3\t\t7\n"),
        (b"1\n1 2 3 -9\n", b"1\n//x y z intensity label\n1 2 3 -9 7\n"),
    ],
)
def test_other_bytes_survive(tmp_path, before, after):
    (tmp_path / "a.txt").write_bytes(before)
    write_labels(tmp_path / "a.txt", tmp_path / "b.txt", "label", np.array([7]))
    assert (tmp_path / "b.txt").read_bytes() == after


def test_a_header_wins_over_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Y,X,Z,Return Number\n1,2,3,4\n")
    cloud = read(tmp_path / "a.csv", COLUMNS)
    assert (cloud.xyz.tolist(), list(cloud.fields)) == ([[2, 1, 3]], ["return_number"])


def test_repeated_and_missing_names_become_distinct(tmp_path):
    (tmp_path / "a.csv").write_text(",x,y,z,Red,R,red\n0,1,2,3,4,5,6\n")
    assert list(read(tmp_path / "a.csv").fields) == ["column_1", "red", "red_2", "red_3"]


def test_pts_blocks_are_joined(tmp_path):
    (tmp_path / "a.pts").write_text("1\n1 2 3 -9\n2\n4 5 6 -8\n7 8 9 -7\n")
    assert read(tmp_path / "a.pts").fields["intensity"].tolist() == [-9, -8, -7]


@pytest.mark.parametrize("text", ["x,y,z\n", "0\n"])
def test_no_points_is_an_empty_cloud(tmp_path, text):
    (tmp_path / "a.pts").write_text(text)
    assert read(tmp_path / "a.pts").xyz.shape == (0, 3)


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("1 2 3 4\n", None, "--columns x,y,z,label"),
        ("1 2 3 4\n", COLUMNS, "4 columns, but 5 names"),
        ("1 2 3\n", ["a", "b", "c"], "do not include x, y and z"),
        ("1 2 3 4 5\n\n1 2 3 4", COLUMNS, "line 3 has 4 columns"),
        ("1 2 3\n1 2 3 4\n", None, "line 2 has 4 columns"),
        ("x,y,z\n1,5,2,5,3,5\n", None, "line 2 has 6 columns"),
        ("1 two 3\n1 2 3\n", None, "line 1 has 'two' for y"),
        ("1,234.5;2.5;3\n", None, "line 1 has '1,234.5' for x"),
        ("x;y;z;intensity\n1.5;2;3;1,234\n", None, "line 2 has '1,234' for intensity"),
        ('x,y,z,n\n1,2,3,"a\n1,2,3,b\n', None, "unclosed quote"),
        ("1 2 3\n1 nan 3\n", None, "coordinates at point 2"),
        ("x,y,z\n#DIV/0!,2,3\n1,2,3\n", None, "line 2 has '#DIV/0!' for x"),
        ("1 2 inf\n", None, "coordinates at point 1"),
        ("4000000000\n1 2 3\n", None, "4000000000 points are announced"),
    ],
)
def test_bad_text_names_the_cause(tmp_path, text, columns, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.txt", columns)


def test_lost_precision_is_refused_but_rasters_and_voxels_are_not(tmp_path):
    path, origin = tmp_path / "a.xyz", (770550, 6277570, 0)
    scan = np.random.default_rng(0).uniform(0, 10, (1000, 3)) + origin
    for xyz, style, cause in [(scan, "%g", "six"), (scan.astype("f4"), "%.4f", "float32")]:
        np.savetxt(path, xyz, style)
        with pytest.raises(InputError, match=f"precision was lost.*{cause}"):
            read(path)
    raster = np.indices((20, 20, 1)).reshape(3, -1).T + np.add(origin, (0, 0, 0.13))
    for xyz in (scan, raster, scan.round()):
        np.savetxt(path, xyz, "%.2f")
        assert len(read(path).xyz) == len(xyz)


def test_a_unicode_minus_sign_is_read(tmp_path):
    (tmp_path / "a.csv").write_text("x;y;z\n1;2;\N{MINUS SIGN}1,5\n", "utf-8")
    assert read(tmp_path / "a.csv").xyz.tolist() == [[1, 2, -1.5]]


def test_a_very_wide_first_row_is_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.delattr("pandas.read_csv")
    (tmp_path / "a.csv").write_text("1,2,3" + "," * 1000 + "\n" + "1,2,3\n" * 1000)
    with pytest.raises(InputError, match="trailing separators"):
        read(tmp_path / "a.csv")
