"""Segmentation networks: `forward(data)` takes a PyG `Batch` and returns logits for each point."""

from geoseg.models.dgcnn import DGCNN
from geoseg.models.edge_unet import EdgeUNet
from geoseg.models.network import Network
from geoseg.models.pointnet import PointNet

__all__ = ["DGCNN", "EdgeUNet", "Network", "PointNet"]
