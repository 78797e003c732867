"""The names of the columns decide the axes and their units, and no point is taken for a title."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoseg.errors import InputError
from geoseg.io import open_scan, read, write_labels

POINTS = np.array([[2.5 + n / 64, 48.5 + n / 32, 30.0 + n] for n in range(4)])


def write_table(path, header, row_format, ids=range(4)):
    rows = [
        row_format.format(p=point_id, e=east, n=north, z=z)
        for point_id, (east, north, z) in zip(ids, POINTS, strict=True)
    ]
    path.write_text("\n".join([header, *rows]) + "\n", "utf-8")
    return path


@settings(max_examples=100)
@given(
    horizontal=st.sampled_from(
        [("x", "y"), ("E", "N"), ("East", "North"), ("Easting", "Northing"), ("POINT_X", "POINT_Y")]
    ),
    vertical=st.sampled_from(["Z", "Elev", "Elevation", "Height", "H", "RL"]),
    order=st.permutations(range(5)),
    change_case=st.sampled_from([str, str.upper, str.lower]),
    unit=st.sampled_from(["", " (m)", " [m]", "_m", "(metres)"]),
    separator=st.sampled_from([",", ";", "\t", " ", ", "]),
    title=st.sampled_from(["", "North site\n", "# x y z\n", "Job 12 2024\n", "2024\n"]),
)
def test_a_header_decides_the_axes(
    folder, horizontal, vertical, order, change_case, unit, separator, title
):
    names = [*(change_case(name + unit) for name in (*horizontal, vertical)), "P", "D"]
    header, row_format = (
        separator.join(cells[index] for index in order)
        for cells in (names, ["{e}", "{n}", "{z}", "{p}", "TOPO"])
    )
    source = write_table(folder / "in.csv", title + header, row_format, ["CP1", 2, 3, "CP4"])
    write_labels(source, folder / "out.csv", "label", np.arange(4))
    cloud = read(folder / "out.csv")
    np.testing.assert_array_equal(cloud.xyz, POINTS)
    assert cloud.fields["p"].tolist() == ["CP1", "2", "3", "CP4"]
    assert cloud.codes("label").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("header", "row_format", "expected_units"),
    [
        ("lat,lon,height", "{n},{e},{z}", "deg,m"),
        ("Latitude (°N);Longitude (°E);Ortho Height (ft)", "{n};{e};{z}", "deg,ft"),
        ("N (US survey ft) E (US survey ft) Z (US survey ft)", "{n} {e} {z}", "us-ft"),
        ("y [mm],x [mm],z", "{n},{e},{z}", "mm"),
        ("x,y,z\nft,ft,m", "{e},{n},{z}", "ft,m"),
        ("X (North),Y (East),Z (NAVD88)", "{n},{e},{z}", None),
        ("lat,lon,Height,Elevation,N,E,Z std", "1,2,3,{z},{n},{e},4", None),
        ("n,Easting,x,y,z,nx,normal_z", "{p},1,{e},{n},{z},0,1", None),
        ("# columns: y x z", "{n} {e} {z}", None),
        ("East North Up frame", "{e} {n} {z}", None),
        ("Y_L93;X_L93;Z_NGF", "{n};{e};{z}", None),
        ("id,pz,py,px", "{p},{z},{n},{e}", None),
        ("Local N,Local E,Local Z", "{n},{e},{z}", None),
        ("NORTHINGFT,EASTINGFT,ELEVFT", "{n},{e},{z}", "ft"),
        ("Lat_WGS84,Lon_WGS84,Alt_MSL", "{n},{e},{z}", "deg,m"),
        ("y (millimetres),x (millimetres),z (m)", "{n},{e},{z}", "mm,m"),
        ("Origin,500,4100,0\nN,E,Z,Code", "{n},{e},{z},{p}", None),
    ],
)
def test_names_give_axes_and_units(tmp_path, header, row_format, expected_units):
    path = write_table(tmp_path / "a.txt", header, row_format)
    np.testing.assert_array_equal(read(path).xyz, POINTS)
    scan = open_scan(path)
    assert (str(scan.units) if scan.has_units else None) == expected_units


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("lat,lon,depth", "no single column for z"),
        ("id,x,y", "no single column for z"),
        ("Nord;Öst;Höjd", "no single column for x or z"),
        ("Easting A,Easting B,Northing", "no single column for x or z"),
        ("x (m),y (ft),z", "units m, ft"),
        ("N_UTM32,E_UTM32,Tiefe", "no single column for z"),
        ("x,y,z_std", "no single column for z"),
    ],
)
def test_an_ambiguous_header_is_refused(tmp_path, header, cause):
    row_format = "{n};{e};{z}" if ";" in header else "{n},{e},{z}"
    with pytest.raises(InputError, match=cause):
        read(write_table(tmp_path / "a.csv", header, row_format))


@pytest.mark.parametrize("header", ["Northing,Easting,Elevation,Code", "N,E,Value,Code"])
def test_columns_name_the_other_fields_but_do_not_swap_the_axes(tmp_path, header):
    path = write_table(tmp_path / "a.csv", header, "{n},{e},{z},{p}")
    cloud = read(path, ["x", "y", "z", "label"])
    np.testing.assert_array_equal(cloud.xyz, POINTS)
    assert cloud.codes("label").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("title", ["", "Survey of 3 May"])
@pytest.mark.parametrize("columns", ["pxyzdef", "PENZabc"])
def test_leading_rows_with_text_are_points(tmp_path, title, columns):
    ids = ["CP1", "CP2", 3, 4]
    path = write_table(tmp_path / "a.csv", title, "{p},{e},{n},{z},pin,iron,found", ids)
    np.testing.assert_array_equal(read(path, list(columns)).xyz, POINTS)


def test_points_above_a_header_are_not_dropped(tmp_path):
    (tmp_path / "a.csv").write_text("1,2,3\n# y x z\n4,5,6\n")
    assert read(tmp_path / "a.csv").xyz.tolist() == [[1, 2, 3], [4, 5, 6]]
    (tmp_path / "a.csv").write_text("x,y,z\n1,2,3\nx,y,z\n4,5,6\n")
    with pytest.raises(InputError, match="line 3"):
        read(tmp_path / "a.csv")


def test_mixed_ids_are_text_in_every_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr("geoseg.io.lines._BLOCK_BYTES", 64)
    path = write_table(tmp_path / "a.csv", "id;x;y;z", "{p};{e};{n};{z}", [1, 2, 3, "CP1"])
    assert read(path).fields["id"].tolist() == ["1", "2", "3", "CP1"]


def test_the_axes_decide_the_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("id;x;y;z\n1.1;1,5;2,5;3,5\n")
    assert read(tmp_path / "a.csv").xyz.tolist() == [[1.5, 2.5, 3.5]]


@pytest.mark.parametrize("header", ["a,b,c,vx,vy,vz", "xmin,ymin,zmin,n", "x1,y1,x2,y2,z"])
def test_other_vectors_are_not_taken_for_the_axes(tmp_path, header):
    path = write_table(tmp_path / "a.csv", header, ",".join("1" for _ in header.split(",")))
    with pytest.raises(InputError, match="--columns"):
        read(path)
