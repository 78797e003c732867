"""The options of the stored fixtures, and the predictions that are compared."""

import numpy as np

from geoseg import io
from geoseg.maps.estimate import Estimate
from geoseg.maps.network import FillNetwork
from geoseg.predict import predict

CLASSES = {"ground": [2], "vegetation": [5, 4], "building": [6]}
COMMON_OPTIONS = {"classes": CLASSES, "tile_points": 256, "batch_size": 2, "device": "cpu"}
RUN_OPTIONS = COMMON_OPTIONS | {"width": 4, "k": 8, "steps": 40}
STUDY_OPTIONS = COMMON_OPTIONS | {"model": "dgcnn", "width": 2, "depth": 1, "cell": 1.0, "steps": 4}
INTERRUPTED_STEP = 30
MODEL_FILES = {
    "edge_unet": "finished_run/model.safetensors",
    "dgcnn": "dgcnn.safetensors",
    "pointnet": "pointnet.safetensors",
    "study": "study/model.safetensors",
}


def predict_probabilities(directory, model_name, output_directory):
    """Return the `[points, classes]` probabilities of the unlabelled scan, in file order."""
    scan, model = directory / "unlabelled.laz", directory / MODEL_FILES[model_name]
    predict(scan, model=model, out=output_directory, probabilities=True, device="cpu")
    fields = io.read(output_directory / scan.name).fields
    return np.column_stack([fields[f"prob_{name}"] for name in CLASSES])


def predict_fill(network_path, raster):
    """Return the class scores and the heights that the fill network gives for `raster`."""
    estimate = Estimate.interpolate(raster, np.array([True, False]))
    corrected = FillNetwork.load(network_path).correct(estimate, raster)
    return np.stack([corrected.odds, corrected.heights])
