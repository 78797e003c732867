"""Semantic segmentation of LiDAR point clouds on PyTorch Geometric."""

import warnings

__version__ = "0.1.0"

# PyG calls torch.jit.script when it is imported. The filter is set here because worker processes
# and `python -m geoseg.train` import PyG before any code of the command line runs.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is", FutureWarning, r"torch\.jit\.")
