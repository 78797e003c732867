"""PyG layers and graph functions on geoseg's kernels."""

from geoseg.nn.edge_conv import DynamicEdgeConv, EdgeConv
from geoseg.nn.global_feature import GlobalFeature, SegmentationHead
from geoseg.nn.graph import knn, knn_graph, knn_interpolate, radius, radius_graph
from geoseg.nn.patch import patch_pyg
from geoseg.nn.pool import fps, voxel_grid
from geoseg.nn.pyg_compat import patch_type_evaluation
from geoseg.nn.tnet import TNet, orthogonality_loss

patch_type_evaluation()

__all__ = [
    "DynamicEdgeConv",
    "EdgeConv",
    "GlobalFeature",
    "SegmentationHead",
    "TNet",
    "fps",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "orthogonality_loss",
    "patch_pyg",
    "radius",
    "radius_graph",
    "voxel_grid",
]
