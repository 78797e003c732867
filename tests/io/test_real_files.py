import laspy
import numpy as np
import pytest

from geoseg.errors import InputError
from geoseg.io import PointCloud, find_scans, open_scan, read, write_labels

REFUSED = {
    "cc_ascii_precision_lost.ply": "precision was lost",
}
CLOUDCOMPARE = ["x", "y", "z", "intensity", "return_number", "classification"]
PTS = ["x", "y", "z", "intensity", "red", "green", "blue"]


def plain_records(path):
    """All but the records that describe the points' storage."""
    with laspy.open(path) as reader:
        records = [*reader.header.vlrs, *(reader.header.evlrs or [])]
    return [
        (record.user_id, record.record_id, record.description, record.record_data_bytes())
        for record in records
        if record.user_id not in ("copc", "laszip encoded") and record.record_id != 4
    ]


@pytest.mark.parametrize("field", ["classification", "guess"])
@pytest.mark.parametrize("maker", ["amsterdam", "cloudcompare", "ign", "laspy", "pdal"])
def test_every_file_is_relabelled_or_refused(real_data, tmp_path, maker, field):
    for source in find_scans([real_data / "formats" / maker]):
        if source.name in REFUSED:
            with pytest.raises(InputError, match=REFUSED[source.name]):
                read(source)
            continue
        columns = PTS if source.suffix == ".pts" else CLOUDCOMPARE
        before, target = read(source, columns), tmp_path / source.name
        labels = np.arange(len(before.xyz)) % 32
        write_labels(source, target, field, labels, columns)
        after = read(target, list(dict.fromkeys([*columns, field])))
        np.testing.assert_array_equal(after.metres(), before.metres(), source.name)
        np.testing.assert_equal(after.fields, before.fields | {field: labels}, source.name)
        if source.suffix in (".las", ".laz"):
            assert plain_records(target) == plain_records(source), source.name
            assert open_scan(target).kind == open_scan(source).kind


def test_uncompressed_las_with_its_own_labels_is_the_same_file(real_data, tmp_path):
    sources = sorted(real_data.glob("formats/*/*.las"))
    assert sources
    for source in sources:
        labels = read(source).codes("classification")
        write_labels(source, tmp_path / "a.las", "classification", labels)
        assert (tmp_path / "a.las").read_bytes() == source.read_bytes(), source.name


def test_internal_waveforms_move_with_their_pointer(real_data, tmp_path):
    paths = real_data / "formats/laspy/simple1_3.las", tmp_path / "a.las"
    write_labels(*paths, "guess", np.zeros(999, int))
    before, after = (
        path.read_bytes()[laspy.read(path).header.start_of_waveform_data_packet_record :]
        for path in paths
    )
    assert before == after != b""


@pytest.mark.parametrize(
    ("name", "count", "extent", "fields"),
    [
        ("amsterdam/processed_2386_9702.laz", 454236, (50, 50, 14), {"label"}),
        ("ign/rgb_as_extra_bytes.laz", 14938, (50, 100, 19), {"red", "green", "blue"}),
        ("laspy/autzen_trim.laz", 110000, (359, 172, 35), {"gps_time"}),
        ("laspy/simple.copc.laz", 1065, (3363, 4636, 55), {"overlap"}),
        ("laspy/simple1_4.las", 22600, (225, 99, 210), {"red"}),
        ("pdal/epsg_4326.las", 5380, (2180, 1170, 39), {"intensity"}),
        ("pdal/autzen.pts", 10, (24, 376, 84), {"intensity", "blue"}),
        ("pdal/simple_text.ply", 3, (2, 1, 0), set()),
    ],
)
def test_sizes_in_metres_and_fields(real_data, name, count, extent, fields):
    cloud = read(real_data / "formats" / name)
    assert len(cloud.xyz) == count
    np.testing.assert_allclose(np.ptp(cloud.metres(), axis=0), extent, atol=0.5)
    assert fields <= set(cloud.fields)


@pytest.mark.parametrize("name", ["cc_binary_be.ply", "cc_binary_le.ply", "cc_noheader.xyz"])
def test_exports_of_one_tile_agree(real_data, name):
    reference = read(real_data / "formats/cloudcompare/cc_header.csv")
    cloud = read(real_data / "formats/cloudcompare" / name, CLOUDCOMPARE)
    assert reference.xyz[0].tolist() == [770550.06, 6277567.19, 21.15]
    np.testing.assert_allclose(cloud.xyz, reference.xyz, rtol=0, atol=0.005)
    np.testing.assert_equal(cloud.fields, reference.fields)


def test_overlapping_scans_in_degrees_share_one_frame(real_data):
    whole = read(real_data / "formats/pdal/epsg_4326.las")
    part = PointCloud(whole.xyz[:900], units=whole.units)
    np.testing.assert_array_equal(part.metres(), whole.metres()[:900])
