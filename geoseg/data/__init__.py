"""From a `PointCloud` to PyG `Data`: one path for training, evaluation and prediction."""

from geoseg.data.crop import cut
from geoseg.data.prepare import prepare
from geoseg.data.scan import Scan
from geoseg.data.spec import DataSpec
from geoseg.data.thinning import tile_data
from geoseg.data.tiles import covering_tiles
from geoseg.io.classes import Classes

__all__ = ["Classes", "DataSpec", "Scan", "covering_tiles", "cut", "prepare", "tile_data"]
