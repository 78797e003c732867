import struct
import subprocess
import sys

import laspy
import numpy as np
import pytest

from geoseg.errors import InputError
from geoseg.io import open_scan, read
from tests.io.test_las import write_random

FORK_SCRIPT = """
import multiprocessing, sys, laspy
if sys.argv[1] == "parent":
    import geoseg.io

def copy_scan():
    from geoseg import io
    cloud = io.read("a.laz")
    io.write(io.PointCloud(cloud.xyz / 1e6), "b.laz")
    io.write_labels("a.laz", "c.laz", "guess", cloud.codes("classification"))
    return len(io.read("b.laz").xyz), len(io.read("c.laz").xyz)

laspy.read("a.laz")
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(copy_scan).get(60))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("importer", ["parent", "child"])
def test_a_forked_worker_reads_and_writes_laz_after_its_parent(tmp_path, importer):
    write_random(tmp_path / "a.laz", count=101_000)  # Fewer chunks would use no threads.
    script = f"import os, sys; sys.path[0] = os.getcwd(); os.chdir(sys.argv[2])\n{FORK_SCRIPT}"
    output = subprocess.check_output([sys.executable, "-c", script, importer, tmp_path], text=True)
    assert output.strip() == "(101000, 101000)"


def test_laz_without_chunks_is_read(tmp_path, monkeypatch):
    """LASzip 1.x wrote one stream of points, without a chunk table."""
    expected = write_random(path := tmp_path / "a.laz", point_format=3)
    data = bytearray(path.read_bytes())
    start = laspy.read(path).header.offset_to_point_data
    (table_offset,) = struct.unpack_from("<Q", data, start)
    struct.pack_into("<H", data, data.index(b"laszip encoded") + 52, 1)
    path.write_bytes(data := data[:start] + data[start + 8 : table_offset])
    monkeypatch.setattr("geoseg.io.scan_file.CHUNK_POINTS", 7)
    np.testing.assert_array_equal(read(path).xyz, expected.xyz)
    np.testing.assert_array_equal(next(open_scan(path).chunks(numbers={2})).xyz, expected.xyz[14:])
    path.write_bytes(data[:-100])
    with pytest.raises(InputError, match="cut off"):
        read(path)


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (247, struct.pack("<Q", 19), "19 points, but more follow"),
        (247, struct.pack("<Q", 21), "21 points, with room for 20"),
        (105, struct.pack("<H", 60_000), "60,000 bytes"),
        (105, struct.pack("<H", 40), "does not match the point size"),
        (131, struct.pack("<d", 0), "scales"),
    ],
)
def test_a_header_that_contradicts_the_points_is_refused(tmp_path, offset, value, cause):
    write_random(path := tmp_path / "a.laz")
    data = path.read_bytes()
    path.write_bytes(data[:offset] + value + data[offset + len(value) :])
    with pytest.raises(InputError, match=cause):
        open_scan(path)
