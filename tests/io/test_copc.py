"""Copies of COPC files, checked with laspy's COPC reader."""

import io
import struct

import laspy
import lazrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoseg.io import open_scan, read, write_labels
from geoseg.io.las_colour import with_colour_fields

# Octree keys in file order. The last two are on a second hierarchy page.
NODE_KEYS = [(1, 1, 0, 0), (0, 0, 0, 0), (2, 0, 0, 0), (1, 0, 0, 0)]
ENTRY = struct.Struct("<4iQii")


def write_copc(path, node_sizes=(5, 3, 8, 2)):
    """Write points whose `user_data` is the level of their node."""
    las = laspy.LasData(laspy.LasHeader(point_format=6))
    keys = np.repeat(NODE_KEYS, node_sizes, axis=0)
    las.xyz = (
        (keys[:, 1:] + np.random.default_rng(0).random((len(keys), 3))) * 64 / 2 ** keys[:, :1]
    )
    las.user_data, las.intensity = keys[:, 0], np.arange(len(keys))
    laszip = lazrs.LazVlr.new_for_compression(6, 0, True)
    las.vlrs.append(laspy.VLR("temp", 1, "", bytes(160)))
    las.vlrs.append(laspy.VLR("temp encoded!!", 22204, "", laszip.record_data()))
    las.write(plain := io.BytesIO())
    start = len(plain.getvalue()) - las.points.array.nbytes
    header = plain.getvalue()[:start].replace(b"temp encoded!!", b"laszip encoded")
    out = io.BytesIO()
    out.write(header.replace(b"temp", b"copc"))
    compressor = lazrs.ParLasZipCompressor(out, laszip)
    nodes = np.split(las.points.array, np.cumsum(node_sizes)[:-1])
    compressor.compress_chunks([node.view(np.uint8) for node in nodes])
    compressor.done()
    evlr_start = out.tell()
    out.seek(start)
    entries, offset = [], start + 8
    for key, (count, size) in zip(NODE_KEYS, lazrs.read_chunk_table(out, laszip), strict=True):
        entries.append(ENTRY.pack(*key, offset, size, count))
        offset += size
    link = ENTRY.pack(*NODE_KEYS[3], evlr_start + 60, 64, -1)
    pages = b"".join([*entries[2:], *entries[:2], link, ENTRY.pack(1, 0, 1, 0, 0, 0, 0)])
    data = bytearray(out.getvalue())
    for user, record_id, payload in [(b"copc", 1000, pages), (b"maker", 2, b"kept")]:
        data += struct.pack("<2x16sHQ32x", user, record_id, len(payload)) + payload
    data[104] |= 0x80
    struct.pack_into("<QI", data, 235, evlr_start, 2)
    struct.pack_into("<5dQQ", data, 429, 32, 32, 32, 32, 1, evlr_start + 60 + 64, 128)
    path.write_bytes(data)
    return path


def query_level(path, level):
    with laspy.CopcReader.open(path) as reader:
        return reader.query(level=level)


@given(
    node_sizes=st.lists(st.integers(1, 9), min_size=4, max_size=4),
    chunk_size=st.integers(1, 20),
    field=st.sampled_from(["classification", "guess"]),
    is_parallel=st.booleans(),
)
def test_a_copy_of_copc_has_a_valid_index(folder, node_sizes, chunk_size, field, is_parallel):
    source, target = write_copc(folder / "in.copc.laz", node_sizes), folder / "out.copc.laz"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("geoseg.io.scan_file.CHUNK_POINTS", chunk_size)
        patch.setattr("geoseg.io.laz_threads._is_pool_inherited", not is_parallel)
        write_labels(source, target, field, labels := np.arange(sum(node_sizes)))
        for chunk in open_scan(target).chunks(numbers={1, 3, 4, 7}):
            assert chunk.codes(field).tolist() == labels[chunk.first :][:chunk_size].tolist()
    assert target.read_bytes()[377:381] == b"copc" and target.read_bytes().endswith(b"kept")
    np.testing.assert_array_equal(read(target).xyz, read(source).xyz)
    for level in range(3):
        points = query_level(target, level)
        expected = np.flatnonzero(read(source).fields["user_data"] == level)
        assert sorted(points[field]) == sorted(points.intensity) == expected.tolist()


@pytest.mark.parametrize("name", ["b.laz", "b.las"])
def test_a_name_without_copc_gives_a_plain_file(tmp_path, name):
    source = write_copc(tmp_path / "a.copc.laz")
    write_labels(source, tmp_path / name, "classification", np.arange(18))
    las = laspy.read(tmp_path / name)
    assert las.classification.tolist() == list(range(18))
    assert [record.user_id for record in [*las.vlrs, *las.evlrs]] == ["maker"]


def test_colour_fields_keep_the_index(tmp_path):
    source = write_copc(tmp_path / "a.copc.laz")
    points = query_level(with_colour_fields(open_scan(source), tmp_path).path, 2)
    assert points.intensity.tolist() == list(range(8, 16)) and not points.red.any()


@pytest.mark.parametrize("corruption", ["cycle", "count", "root"])
def test_a_corrupt_index_is_dropped_and_the_points_are_kept(tmp_path, corruption):
    data = bytearray((source := write_copc(tmp_path / "a.copc.laz")).read_bytes())
    (root,) = struct.unpack_from("<Q", data, 469)
    offset, value = {"cycle": (root + 80, root), "count": (root + 28, 99), "root": (469, 2**31)}[
        corruption
    ]
    struct.pack_into("<I", data, offset, value)
    source.write_bytes(data)
    write_labels(source, tmp_path / "b.copc.laz", "classification", np.arange(18))
    assert b"copc" not in (tmp_path / "b.copc.laz").read_bytes()
    assert read(tmp_path / "b.copc.laz").codes("classification").tolist() == list(range(18))
