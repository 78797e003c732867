"""Model files that are damaged, or whose settings are false."""

import json
from contextlib import suppress
from functools import reduce
from operator import getitem

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoseg.data import Classes, DataSpec
from geoseg.errors import InputError
from geoseg.model_file import Model

MODEL = Model(
    "dgcnn", {"width": 2, "depth": 1, "k": 4}, DataSpec(Classes.from_codes([2, 6]), [], 0.5, 64)
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.text(max_size=3), items),
    max_leaves=3,
)
KEYS = ["format_version", "name", "sizes", "sizes.k", "training", "data", "data.classes.codes"]
KEYS += [f"data.{name}" for name in vars(MODEL.spec)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "edited.safetensors"


def write_edited_model(path, changes, fill_value=None):
    """`changes` maps dotted keys of the settings to new values."""
    MODEL.save(path)
    with safetensors.safe_open(path, "pt") as file:
        settings = json.loads(file.metadata()["geoseg"])
    weights = safetensors.torch.load(path.read_bytes())
    for key, value in changes.items():
        *parents, name = key.split(".")
        reduce(getitem, parents, settings)[name] = value
    if fill_value is not None:
        floats = {name: w for name, w in weights.items() if w.is_floating_point()}
        weights |= {name: torch.full_like(w, fill_value) for name, w in floats.items()}
    safetensors.torch.save_file(weights, path, {"geoseg": json.dumps(settings)})
    return path


@pytest.mark.parametrize(
    ("changes", "fill_value", "cause"),
    [
        ({}, 1, "checksum"),
        ({"weights_crc32": None}, float("nan"), "not finite"),
        ({"weights_crc32": None}, 0, "zero"),
        ({"weights_crc32": None}, -1, "variance"),
        ({"data.cell": "x"}, None, "type of its cell"),
        ({"data.cell": float("nan")}, None, "cell is nan"),
        ({"data.classes.codes": [[2], [2]]}, None, "code 2"),
        ({"sizes.width": 1024, "sizes.depth": 32}, None, "sizes that it states"),
        ({"sizes.depth": 10**7}, None, "depth is 10000000"),
        ({"sizes.k": 10**7}, None, "k is 10000000"),
    ],
)
def test_a_damaged_model_is_refused_by_name(path, changes, fill_value, cause):
    with pytest.raises(InputError, match=rf"edited\.safetensors: it is damaged.*{cause}"):
        Model.load(write_edited_model(path, changes, fill_value))


@given(st.sampled_from(KEYS), JSON_VALUES)
def test_any_setting_is_usable_or_refused(path, key, value):
    with suppress(InputError):
        model = Model.load(write_edited_model(path, {key: value}))
        assert model.summary().startswith("dgcnn") and 0 < model.spec.cell <= 1000
