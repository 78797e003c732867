"""PointNet for semantic segmentation (Qi et al., 2017)."""

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MLP

from geoseg.models.network import Network, cloud_numbers, get_offsets, with_features
from geoseg.nn import GlobalFeature, SegmentationHead, TNet, orthogonality_loss

_ORTHOGONALITY_WEIGHT = 0.001


class PointNet(Network):
    """Shared MLPs between two T-Nets, a global maximum, and a head on local and global features.

    The input T-Net sees and turns `data.pos` alone; `data.x` joins afterwards. The penalty keeps
    the feature T-Net's matrix near orthogonal. The defaults are the paper's sizes.

    Args:
        in_channels: Columns of `data.x`.
        num_classes: Logits for each point.
        width: Channels of the local features. The global vector has 16 times as many, and the
            head's layers 8, 4, 2 and 2 times.
        depth: Layers from the feature transform to the global vector, at least 1.
        dropout: Share dropped before the classifier.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 64,
        depth: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        act = nn.ReLU(inplace=True)
        self.input_transform = TNet(3, width)
        self.local = MLP([3 + in_channels, width, width], act=act, plain_last=False, bias=False)
        self.feature_transform = TNet(width, width)
        channels = [width] * (depth - 1) + [2 * width] if depth > 1 else [width]
        self.deep = (
            MLP(channels, act=act, plain_last=False, bias=False) if depth > 1 else nn.Identity()
        )
        self.pool = GlobalFeature(channels[-1], 16 * width, act)
        self.head = SegmentationHead(
            [17 * width, 8 * width, 4 * width, 2 * width, 2 * width], num_classes, dropout, act
        )

    def logits_and_penalty(self, data: Data) -> tuple[Tensor, Tensor]:
        batch = cloud_numbers(data)
        pos, _ = self.input_transform(data.pos, batch)
        x, matrices = self.feature_transform(self.local(with_features(pos, data)), batch)
        logits = self.head(x, self.pool(self.deep(x), batch, get_offsets(data)), batch)
        return logits, _ORTHOGONALITY_WEIGHT * orthogonality_loss(matrices)
