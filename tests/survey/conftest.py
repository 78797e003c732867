"""A generated town, and its classes under the bundled model."""

import laspy
import pytest

from geoseg.predict import predict
from tests.survey.common import classes_of
from tools.town import write_town


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    write_town(path := tmp_path_factory.mktemp("survey") / "town.laz", 3, size=70, density=4)
    return path


@pytest.fixture
def las(scan):
    return laspy.read(scan)


@pytest.fixture(scope="session")
def whole(scan, tmp_path_factory):
    return classes_of(*predict(scan, out=tmp_path_factory.mktemp("whole")))


@pytest.fixture(scope="session")
def small_scan(tmp_path_factory):
    write_town(path := tmp_path_factory.mktemp("small") / "a.las", 3, size=30, density=4)
    return path
