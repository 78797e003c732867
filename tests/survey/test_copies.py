"""What a classified copy holds."""

import json

import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.variants import rewritten
from geoseg import cli, io
from geoseg.errors import InputError
from geoseg.evaluate import evaluate
from geoseg.info import info
from geoseg.options import BUNDLED_MODEL
from geoseg.predict import predict
from tests.io.test_las import records, write_random
from tests.io.test_real_files import CLOUDCOMPARE, PTS, REFUSED, plain_records
from tests.survey.common import predicted, write_model

CODES = [2, 5, 6, 1]


@settings(max_examples=25)
@given(st.integers(0, 10), st.integers(0, 40), st.sampled_from([".las", ".laz"]), st.booleans())
def test_nothing_but_the_class_changes(tmp_path_factory, point_format, count, suffix, swap):
    source = tmp_path_factory.mktemp("random") / f"a{suffix}"
    expected = write_random(source, point_format, count)
    other = {".las": "laz", ".laz": "las"}[suffix] if swap else None
    (output,) = predict(source, out=source.parent / "out", format=other)
    written, old = laspy.read(output), np.array(expected.classification)
    assert written.header.are_points_compressed == (output.suffix == ".laz")
    kept = ~np.isin(old, [0, *CODES, 3, 4, 64, 67]) | np.array(expected.withheld, bool)
    new = np.array(written.classification)
    assert (new[kept] == old[kept]).all() and np.isin(new[~kept], CODES).all()
    expected.classification = new
    assert written.points.array.tobytes() == expected.points.array.tobytes()
    assert records(written) == records(expected)


@pytest.mark.parametrize("maker", ["cloudcompare", "ign", "laspy", "pdal", "semantickitti"])
def test_every_real_file_is_classified_or_refused(real_data, tmp_path, maker):
    for source in io.find_scans([real_data / "formats" / maker]):
        columns = PTS if source.suffix == ".pts" else CLOUDCOMPARE
        if source.name in REFUSED:
            with pytest.raises(InputError, match=REFUSED[source.name]):
                predict(source, out=tmp_path)
            continue
        (output,) = predict(source, out=tmp_path, columns=columns)
        before = io.read(source, columns)
        field = "label" if "label" in before.fields else "classification"
        after = io.read(output, list(dict.fromkeys([*columns, field])))
        np.testing.assert_array_equal(after.xyz, before.xyz, source.name)
        cleared = {
            name: 0 * before.fields[name] for name in io.open_scan(source, columns).truth_fields
        }
        np.testing.assert_equal(
            after.fields, before.fields | cleared | {field: after.fields[field]}
        )
        changed = after.codes(field) != before.fields.get(field, 0)
        assert np.isin(after.codes(field)[changed], CODES).all()
        if source.suffix in (".las", ".laz"):
            assert plain_records(output) == plain_records(source), source.name


def test_noise_and_withheld_points_keep_their_class_and_give_no_context(las, whole, tmp_path):
    count = len(las)
    noisy = rewritten(las, np.r_[:count, :3000])
    noisy.z[count:] -= np.random.default_rng(0).uniform(0, 3, 3000)
    noisy.classification[count:] = np.repeat([7, 18, 9], 1000)
    noisy.withheld[-1000:], noisy.intensity[count:] = 1, 65000
    found = predicted(noisy, tmp_path)
    assert (found[:count] == whole).all() and (found[count:] == noisy.classification[count:]).all()
    assert (
        evaluate(tmp_path / "0.laz").support.sum()
        == np.isin(las.classification, [*CODES, 64]).sum()
    )


@pytest.mark.parametrize("name", ["laz", "las", "ply", "csv", "xyz"])
def test_every_format_holds_all_fields_and_the_scores(scan, whole, tmp_path, name):
    (output,) = predict(scan, out=tmp_path, format=name, confidence=True, probabilities=True)
    before, after = io.read(scan), io.read(output)
    assert output.name == f"town.{name}"
    np.testing.assert_allclose(after.xyz, before.xyz, rtol=0, atol=1e-6)
    for field, values in (before.fields | {"classification": whole}).items():
        np.testing.assert_array_equal(after.fields[field], values)
    names = ("ground", "vegetation", "building", "other")
    shares = np.column_stack([after.fields[f"prob_{name}"] for name in names])
    kept_mask = ~np.isin(whole, CODES)  # The model has no class for wires and poles.
    np.testing.assert_allclose(shares.sum(1), ~kept_mask, atol=1e-5)
    np.testing.assert_allclose(shares.max(1), after.fields["confidence"])
    assert (np.array(CODES)[shares.argmax(1)] == whole)[~kept_mask].all()

    (again,) = predict(output, out=tmp_path / "again", confidence=True, format="laz")
    twice = io.read(again)
    np.testing.assert_allclose(twice.xyz, before.xyz, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(twice.fields["confidence"], after.fields["confidence"])
    np.testing.assert_allclose(twice.fields["confidence_2"], after.fields["confidence"], atol=0.02)
    np.testing.assert_array_equal(laspy.read(again).intensity, before.fields["intensity"])


def test_scores_follow_a_files_decimal_comma(tmp_path):
    (path := tmp_path / "a.csv").write_text("X;Y;Z\r\n1,5;2;3\r\n")
    header, row = predict(path, out=tmp_path / "o", confidence=True)[0].read_text().splitlines()
    assert header == "X;Y;Z;classification;confidence" and row.count(",") == 2 and "." not in row


def test_a_field_that_las_cannot_hold_as_standard_becomes_extra_bytes(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y,z,intensity,=a(),label\n1,2,3,-0.5,4,1203\n")
    fields = io.read(*predict(path, out=tmp_path / "o", format="las")).fields
    assert [fields[name][0] for name in ("source_intensity", "_a__", "label")] == [-0.5, 4, 1203]
    assert fields["classification"][0] in CODES


def test_a_code_that_does_not_fit_is_refused_before_inference(las, tmp_path, refused, monkeypatch):
    path = write_model(tmp_path / "m.safetensors", [[2], [5], [6], [64]])
    las.classification[:] = 0
    laspy.convert(las, point_format_id=3).write(tmp_path / "a.las")
    monkeypatch.setattr("geoseg.survey.stream.probabilities", None)
    error = refused("predict", tmp_path / "a.las", "--model", path, "--out", tmp_path / "o")
    assert "cannot hold code 64" in error


def test_an_absurd_extent_is_refused(las, tmp_path, refused):
    for scale, cause in [(1e4, "too wide an area"), (1e12, "lies beyond"), (1e308, "infinite")]:
        las.write(path := tmp_path / "a.las")
        data = bytearray(path.read_bytes())
        data[131:147] = np.float64([scale, scale]).tobytes()
        path.write_bytes(data)
        assert cause in refused("predict", path, "--out", tmp_path / "o")


def test_info_describes_scans_and_models(scan, las, capsys):
    town, model = info([scan, BUNDLED_MODEL])
    codes, counts = np.unique(las.classification, return_counts=True)
    assert town["classes"] == dict(zip(map(str, codes), counts, strict=True))
    assert town["extent"]["z"] == [las.z.min(), las.z.max()] and town["points"] == len(las)
    assert town["density"] == pytest.approx(len(las) / 70**2, rel=0.15)
    assert (model["cell"], model["classes"]["building"]) == (0.4, [6])
    assert "2 ground" in capsys.readouterr().out
    cli.main(["info", str(scan), "--json-lines"])
    assert json.loads(capsys.readouterr().out) == town


def test_undeclared_degrees_and_laspys_own_names_survive_conversion(tmp_path):
    rows = "x,y,z,bit_fields,return_num\n2.1234567,48.1,9,300,300\n2.1234568,48.2,9,1,1\n"
    (path := tmp_path / "a.csv").write_text(rows)
    cloud = io.read(*predict(path, out=tmp_path / "o", format="laz"))
    np.testing.assert_allclose(cloud.xyz, io.read(path).xyz, rtol=0, atol=1e-9)
    assert cloud.fields["source_bit_fields"][0] == cloud.fields["source_return_num"][0] == 300


def test_what_would_lose_data_or_mislead_is_refused(las, tmp_path, refused):
    (path := tmp_path / "a.csv").write_text("label,x,y,z\nP17,1,2,3\n")
    out = "--out", tmp_path / "o"
    assert "holds text" in refused("predict", path, *out)
    assert "twice" in refused("predict", path, "--keep=9", "--keep", "17", *out)
    assert "1203" in refused("predict", path, "--keep=1203", "--format=laz", *out)
    las.header.add_crs(pyproj.CRS("EPSG:4978"))
    las.write(path := tmp_path / "a.laz")
    assert "geocentric" in refused("predict", path, *out)
