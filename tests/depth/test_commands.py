import re
from pathlib import Path

import cv2
import laspy
import numpy as np
import pyogrio
import pytest
from PIL import Image

from geoseg import cli, io
from geoseg.camera import Label, read_calibration, read_labels
from geoseg.camera.kitti_labels import label_lines
from geoseg.depth import boxes, complete, lift, paint, stereo
from geoseg.objects import box_iou, find_objects
from tests.camera.common import (
    CAMERA,
    CARS,
    INTRINSICS,
    KITTI,
    SHAPE,
    photograph,
    pixel_box,
    render,
    shifted,
)
from tests.gis.common import save
from tests.test_docs import geoseg_commands

DEPTH, LABELS = render()


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calib.txt").write_text(KITTI)
    np.savetxt("intrinsics.txt", INTRINSICS)
    Image.fromarray(photograph()).save("left.png")
    Image.fromarray(photograph(shifted(0, -0.5, 0))).save("right.png")
    xyz = CAMERA.lift(DEPTH)[0].reshape(*SHAPE, 3)[::3, ::2].reshape(-1, 3)
    np.pad(xyz, ((0, 0), (0, 1))).astype("<f4").tofile("scan.bin")
    detections = [Label("Car", pixel_box(car), box=car) for car in CARS]
    Path("detections.txt").write_text(label_lines(detections, np.linalg.inv(CAMERA.pose)))
    Path("frames").mkdir()
    for number, camera in enumerate([CAMERA, shifted(1, 1, 0)]):
        Image.fromarray((render(camera)[0] * 1000).astype(np.uint16)).save(
            f"frames/{number}.depth.png"
        )
        Image.fromarray(photograph(camera)).save(f"frames/{number}.color.png")
        np.savetxt(f"frames/{number}.pose.txt", camera.pose)


def on_the_scene(xyz, tolerance):
    _, rows, columns, depth = CAMERA.locate(xyz, SHAPE)
    return (np.abs(depth / DEPTH[rows, columns] - 1) < tolerance).mean()


def test_the_walk_through_runs():
    commands = geoseg_commands("docs/cameras.md")
    assert len(commands) >= 5
    for words in commands:
        cli.main(words)
        assert np.asarray(Image.open(words[words.index("--picture") + 1])).std() > 10


def test_stereo_gives_disparities_and_coloured_points():
    stereo("left.png", "right.png", out="d.npy", confidence_out="c.npy")
    assert np.median(np.abs(np.load("d.npy") - 100 / DEPTH)) < 0.25
    assert np.load("c.npy").shape == SHAPE
    cloud = io.read(
        stereo("left.png", "right.png", calibration="calib.txt", lidar="scan.bin", out="p.laz")
    )
    assert len(cloud.xyz) > DEPTH.size / 2 and on_the_scene(cloud.xyz, 0.1) > 0.9
    _, rows, columns, _ = CAMERA.locate(cloud.xyz, SHAPE)
    assert (cloud.fields["green"] == photograph()[rows, columns, 1] * np.uint16(257)).all()


def test_completion_writes_metres_or_kittis_png():
    np.save("relative.npy", 3 / DEPTH[None] + 1)
    complete("left.png", "scan.bin", calibration="calib.txt", relative="relative.npy", out="d.png")
    assert np.median(np.abs(np.asarray(Image.open("d.png")) / 256 / DEPTH - 1)) < 0.01


def test_frames_are_fused_with_their_poses_and_colours():
    cloud = io.read(lift("frames", calibration="intrinsics.txt", depth_scale=1000, out="p.ply"))
    assert on_the_scene(cloud.xyz, 0.05) > 0.9 and cloud.fields["views"].max() == 2
    assert cloud.fields["red"].dtype == np.uint8 and cloud.fields["red"].std() > 10
    np.save("distances.npy", np.linalg.norm(CAMERA.lift(DEPTH)[0], axis=1).reshape(SHAPE))
    single = io.read(
        lift("distances.npy", calibration="intrinsics.txt", along_rays=True, out="q.ply")
    )
    assert on_the_scene(single.xyz, 1e-5) == 1


def test_an_images_labels_lead_to_objects():
    labels = Image.fromarray(np.array([2, 6, 64, 64], np.uint8)[LABELS])
    labels.putpalette(bytes(range(256)) * 3)
    labels.save("labels.png")
    paint(
        "labels.png", "scan.bin", labels=True, calibration="calib.txt", out="l.laz", picture="l.png"
    )
    found = find_objects("l.laz", classes={"ground": 2, "car": 64}, out="cars.csv")
    assert len(found) == 2 and box_iou(found.boxes, CARS).max(0).min() > 0.6


@pytest.mark.parametrize(
    ("source", "full", "target", "expected"),
    [
        ("a.ply", 255, "b.laz", 65535),
        ("a.las", 65535, "b.ply", 255),
        ("a.las", np.uint16(255), "b.las", 255),
        ("a.ply", 1.0, "b.ply", 1),
    ],
)
def test_new_and_kept_colours_share_one_range(source, full, target, expected):
    Image.new("RGB", SHAPE[::-1], "white").save("white.png")
    colours = {name: np.full(2, full) for name in ("red", "green", "blue")}
    io.write(io.PointCloud(np.array([[5.0, 0, 0], [-5, 0, 0]]), colours), source)
    cloud = io.read(paint("white.png", source, calibration="intrinsics.txt", out=target))
    assert cloud.fields["red"].tolist() == [expected] * 2 and "source_red" not in cloud.fields


def test_outputs_keep_a_scans_crs_and_feet():
    foot, origin = 1200 / 3937, np.array([3e5, 6e4, 0])
    np.savetxt("pose.txt", shifted(*origin).pose)
    xyz = io.read("scan.bin").xyz
    scan = save(Path("feet.las"), xyz, np.ones(len(xyz), int), 2263, foot, origin)
    options = {"calibration": "calib.txt", "pose": "pose.txt", "lidar": scan}
    boxes("detections.txt", out="b.gpkg", **options)
    about = pyogrio.read_info("b.gpkg")
    assert about["crs"] == "EPSG:2263" and about["total_bounds"][0] * foot == pytest.approx(
        3e5 + 9.9, abs=0.5
    )
    cloud = io.read(complete("left.png", out="c.laz", **options))
    assert on_the_scene(cloud.metres() - origin, 0.05) > 0.9


def test_frames_in_other_spellings_and_16_bit_colour():
    for folder in ("Depth", "RGB"):
        Path("room", folder).mkdir(parents=True)
    cv2.imwrite("room/Depth/1.PNG", cv2.merge([(DEPTH * 1000).astype(np.uint16)] * 3))
    cv2.imwrite("room/RGB/1.png", photograph().astype(np.uint16) * 4)
    cloud = io.read(lift("room", calibration="intrinsics.txt", depth_scale=1000, out="p.ply"))
    assert on_the_scene(cloud.xyz, 0.001) == 1 and cloud.fields["red"].std() > 30


def test_a_las_file_gains_standard_colour_and_loses_nothing():
    xyz = np.concatenate([CAMERA.lift(DEPTH)[0], [[-5, 0, 0]]])
    before = laspy.read(save(Path("a.laz"), xyz, np.arange(len(xyz)) % 99, origin=np.zeros(3)))
    after = laspy.read(paint("left.png", "a.laz", calibration="intrinsics.txt", out="b.laz"))
    assert after.point_format.id == 7 and after.header.parse_crs().to_epsg() == 2154
    assert all(
        (after.points.array[name] == before.points.array[name]).all()
        for name in before.points.array.dtype.names
    )
    assert (
        after.blue[:-1] // 257 == photograph()[..., 2].ravel()
    ).mean() > 0.999 and not after.blue[-1]


@pytest.mark.parametrize(
    "source", [{"lidar": "scan.bin"}, {"lidar": "frames/0.depth.png", "depth_scale": 1000}]
)
def test_boxes_go_to_kitti_labels_and_vector_files(source):
    for out in ("b.txt", "b.gpkg"):
        boxes("detections.txt", calibration="calib.txt", out=out, **source)
    found = read_labels("b.txt", read_calibration("calib.txt").label_frame)
    assert box_iou([label.box for label in found], CARS).max(0).min() > 0.75
    assert pyogrio.read_info("b.gpkg")["features"] == 2


@pytest.mark.parametrize(
    "command, words",
    [
        ("stereo left.png small.png --out d.npy", "small.png: it is 300 x 100"),
        ("stereo right.png left.png --out d.npy", "right.png, left.png: .*swap"),
        ("stereo left.png right.png --out p.laz", "--calibration"),
        ("stereo left.png right.png --out p.laz --calibration intrinsics.txt", "'baseline'"),
        ("stereo left.png right.png --out left.png --overwrite", "would replace an input"),
        ("stereo left.png calib.txt --out d.npy", "calib.txt: .*not an image"),
        ("stereo left.png right.png --out d.tif", r"\.npy"),
        ("lift frames --calibration intrinsics.txt --out p.ply", "0.depth.png: .*unknown scale"),
        ("lift millimetres.npy --calibration intrinsics.txt --out p.ply", "--depth-scale"),
        ("lift frames --calibration intrinsics.txt --out p.ply --depth-scale 0.001", "median"),
        ("paint large.png scan.bin --calibration calib.txt --out p.ply", "calibrated size"),
        ("lift left.png --calibration intrinsics.txt --out p.ply", "colour picture"),
        ("paint left.png scan.bin --calibration intrinsics.txt --out p.ply", "Tr_velo_to_cam"),
        ("boxes detections.txt --calibration calib.txt --out intrinsics.txt", "--overwrite"),
    ],
)
def test_bad_input_gets_one_line(refused, command, words):
    Image.open("right.png").resize((300, 100)).save("small.png")
    Image.open("right.png").resize((640, 240)).save("large.png")
    np.save("millimetres.npy", DEPTH * 1000)
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert re.search(words, refused("depth", *command.split()))
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


def test_options_without_effect_are_named(capsys):
    options = {"calibration": "intrinsics.txt", "depth_scale": 1000, "out": "p.ply"}
    lift("frames/0.depth.png", units="ft", camera=0, label_field="label", **options)
    paint("left.png", "scan.bin", calibration="calib.txt", void=0, units="m", out="q.ply")
    names = re.findall(r"(\S+) has no effect", capsys.readouterr().err)
    assert names == ["--label-field", "--units", "--camera", "--void"]


def test_assumed_units_are_named(capsys):
    np.save("depth.npy", DEPTH)
    lift("depth.npy", calibration="intrinsics.txt", out="p.ply")
    paint("left.png", "p.ply", calibration="intrinsics.txt", out="q.ply")
    assert re.findall(r"in metres; .* (--\S+)", capsys.readouterr().err) == [
        "--depth-scale",
        "--units",
    ]
