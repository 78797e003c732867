"""A generated town, and a model trained on it."""

import pytest

from geoseg.train import train
from tests.jobs.common import CLASSES, SMALL
from tools.town import write_town


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    for seed, split in enumerate(["train", "train", "val", "test"]):
        write_town(folder / split / f"{seed}.laz", seed, size=30, density=5)
    return folder


@pytest.fixture(scope="session")
def run(town, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return train(data=town, out=out, classes=CLASSES, steps=120, learning_rate=0.02, **SMALL)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr("platformdirs.user_cache_path", lambda name: folder)
        yield folder


@pytest.fixture
def tile(town):
    return town / "test" / "3.laz"
