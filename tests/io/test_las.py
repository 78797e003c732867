import struct

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from geoseg.errors import InputError
from geoseg.io import check_labels_fit, read, write_labels

FOOT, US_FOOT = 0.3048, 1200 / 3937


def write_random(path, point_format=6, count=20):
    """Point records of random bits."""
    header = laspy.LasHeader(point_format=point_format)
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams("Label", "u2"),
            laspy.ExtraBytesParams("Half", "i2", scales=[0.5], offsets=[10]),
            laspy.ExtraBytesParams("Intensity", "2u1"),
        ]
    )
    header.vlrs.append(laspy.VLR("maker", 1, "first", b"\0\1\2"))
    noise = np.random.default_rng(count).bytes(count * header.point_format.size)
    points = laspy.PackedPointRecord.from_buffer(bytearray(noise), header.point_format)
    las = laspy.LasData(header, points)
    if point_format >= 6:
        las.evlrs = VLRList([laspy.VLR("maker", 2, "last", b"\3\4")])
    las.write(path)
    return laspy.read(path)


def records(las):
    kept = [vlr for vlr in [*las.vlrs, *(las.evlrs or [])] if vlr.user_id != "laszip encoded"]
    return [(vlr.user_id, vlr.record_data_bytes()) for vlr in kept]


@settings(max_examples=80)
@given(
    st.integers(0, 10),
    st.integers(0, 40),
    st.sampled_from([".las", ".laz"]),
    st.sampled_from(["classification", "Label", "Half", "guess"]),
)
def test_only_the_label_changes(folder, point_format, count, suffix, field):
    source, target = folder / f"in{suffix}", folder / f"out{suffix}"
    expected = write_random(source, point_format, count)
    labels = np.arange(count) % 32
    write_labels(source, target, field, labels)
    written = laspy.read(target)
    assert read(target).codes(field).tolist() == labels.tolist()
    np.testing.assert_array_equal(read(target).xyz, expected.xyz)
    assert target.read_bytes()[:96] == source.read_bytes()[:96]
    if field == "guess":
        assert records(written)[0][1][:-192] == records(expected)[0][1]
        assert records(written)[1:] == records(expected)[1:]
    else:
        assert records(written) == records(expected)
        if count:
            expected[field] = labels
    for name in expected.points.array.dtype.names:
        assert written.points.array[name].tobytes() == expected.points.array[name].tobytes()


@pytest.mark.parametrize("field", ["classification", "guess"])
def test_labels_keep_their_order_across_chunks(tmp_path, monkeypatch, field):
    monkeypatch.setattr("geoseg.io.scan_file.CHUNK_POINTS", 7)
    write_random(tmp_path / "a.laz")
    write_labels(tmp_path / "a.laz", tmp_path / "b.laz", field, np.arange(20))
    assert read(tmp_path / "b.laz").codes(field).tolist() == list(range(20))


def test_extra_bytes_are_scaled_and_split(tmp_path):
    las = write_random(tmp_path / "a.las")
    fields = read(tmp_path / "a.las").fields
    np.testing.assert_array_equal(fields["half"], las.points.array["Half"] * 0.5 + 10)
    np.testing.assert_array_equal(fields["intensity_1"], las["Intensity"][:, 1])
    np.testing.assert_array_equal(fields["intensity"], las.intensity)


@pytest.mark.parametrize(
    ("point_format", "field", "largest"),
    [
        (3, "classification", 31),
        (6, "classification", 255),
        (6, "label", 65535),
        (6, "half", 16393),
    ],
)
def test_a_code_that_the_field_cannot_hold_is_refused(tmp_path, point_format, field, largest):
    write_random(tmp_path / "a.las", point_format)
    check_labels_fit(tmp_path / "a.las", field, [0, largest])
    with pytest.raises(InputError, match=f"cannot hold code {largest + 1}"):
        check_labels_fit(tmp_path / "a.las", field, [0, largest + 1])


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [3, 6])
def test_a_cut_off_file_or_a_wild_count_is_refused(tmp_path, suffix, point_format):
    path = tmp_path / f"a{suffix}"
    size = write_random(path, point_format).point_format.size
    whole = path.read_bytes()
    counts = [100, 107 if point_format < 6 else 247]
    wild = [whole[:at] + struct.pack("<I", 4_000_000_000) + whole[at + 4 :] for at in counts]
    for data in [*wild, *(whole[:end] for end in range(len(whole) - size, 4, -size))]:
        path.write_bytes(data)
        with pytest.raises(InputError, match="cut off"):
            read(path)


def geotiff(keys):
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
    return record


def wkt(name):
    return WktCoordinateSystemVlr(pyproj.CRS(name).to_wkt())


def metres_of(path, xyz, crs_records, scale=0.01):
    header = laspy.LasHeader(point_format=6)
    header.scales = np.array([scale, scale, 0.01])
    las = laspy.LasData(header)
    las.vlrs.extend(crs_records)
    las.xyz = np.array(xyz)
    las.write(path)
    return read(path).metres()


@pytest.mark.parametrize(
    ("crs_records", "horizontal", "vertical"),
    [
        ([], 1, 1),
        ([WktCoordinateSystemVlr("")], 1, 1),
        ([WktCoordinateSystemVlr("PROJCS[")], 1, 1),
        ([WktCoordinateSystemVlr("PROJCS["), geotiff({3072: 2994})], FOOT, FOOT),
        ([wkt("EPSG:2994")], FOOT, FOOT),
        ([wkt("EPSG:2991+6360")], 1, US_FOOT),
        ([geotiff({3072: 26915, 3076: 9002})], FOOT, FOOT),
        ([geotiff({3072: 2994, 4099: 9001})], FOOT, 1),
        ([geotiff({3072: 26915, 4096: 6360})], 1, US_FOOT),
        ([geotiff({1024: 1, 2048: 4269, 3072: 32767, 3076: 9003})], US_FOOT, US_FOOT),
    ],
)
def test_units_come_from_the_crs(tmp_path, crs_records, horizontal, vertical):
    metres = metres_of(tmp_path / "a.las", [[10, 10, 10]], crs_records)
    np.testing.assert_allclose(metres / 10, [[horizontal, horizontal, vertical]])


@pytest.mark.parametrize(("west", "east"), [(2.0, 2.01), (179.995, -179.995)])
def test_degrees_keep_true_distances(tmp_path, west, east):
    xyz = [[west, 60, 5], [east, 60.01, 5]]
    metres = metres_of(tmp_path / "a.las", xyz, [wkt("EPSG:4326")], scale=1e-7)
    distance = pyproj.Geod(ellps="WGS84").inv(west, 60, east, 60.01)[2]
    assert np.linalg.norm(metres[1] - metres[0]) == pytest.approx(distance, abs=0.01)
    assert metres[:, 2].tolist() == [5, 5]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("last_record", ["vlrs", "evlrs", "missing"])
def test_several_extra_bytes_records_are_read_and_merged(tmp_path, suffix, last_record):
    las = write_random(source := tmp_path / f"a{suffix}")
    expected = read(source).fields
    descriptors = las.vlrs.extract("ExtraBytesVlr")[0].record_data_bytes()
    *parts, last = (laspy.VLR("LASF_Temp", 4, "", descriptors[n : n + 192]) for n in (0, 192, 384))
    las.vlrs.extend(parts)
    if last_record == "missing":
        expected = {n.replace("intensity_", "extrabytes_"): v for n, v in expected.items()}
    else:
        getattr(las, last_record).append(last)
    las.write(source)
    source.write_bytes(source.read_bytes().replace(b"LASF_Temp", b"LASF_Spec"))
    np.testing.assert_equal(read(source).fields, expected)

    write_labels(source, target := tmp_path / f"b{suffix}", "guess", np.arange(20))
    assert target.read_bytes().count(b"LASF_Spec") == 1
    assert laspy.read(target)["guess"].tolist() == list(range(20))
    np.testing.assert_equal(read(target).fields, expected | {"guess": np.arange(20)})
