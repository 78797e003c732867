"""A residual encoder-decoder over grid stages, after DeLA (Chen et al., 2023)."""

from torch import Tensor, nn
from torch_geometric.data import Data

from geoseg.models.network import Network, cloud_numbers
from geoseg.models.pyramid import Grids, Level, build_grids, build_pyramid
from geoseg.ops import edge_max
from geoseg.ops.backend import without_autocast

_WIDTH_FACTORS = (1, 1.5, 2, 3, 4)
# The first stages have most of the points, so they get fewer and narrower blocks.
_FINE_STAGES = 2
_PLACE_CHANNELS = 16
_PLACE_SCALE = 0.3  # Neighbours lie about three cells away.
_FIRST_EDGE_GAIN = 0.3


class EdgeUNet(Network):
    """Neighbour maxima and per-point MLPs on five grids, each twice as coarse as the last.

    It sees only relative positions, and pools nothing over a whole cloud, so a point's logits
    depend on its surroundings alone. The defaults are the small size; the large one has
    `width=64, depth=3, k=24`.

    Args:
        in_channels: Columns of `data.x`.
        num_classes: Logits for each point.
        width: Channels of the finest stage. The others have 1.5, 2, 3 and 4 times as many.
        depth: Encoder blocks in each of the three coarsest stages. The others have half as many,
            rounded up.
        k: Neighbours of each point, at every stage.
        cell: The grid that the points were thinned on, or their spacing, in the units of `pos`.
    """

    sees_locally = True
    prefers_bfloat16 = False

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        width: int = 32,
        depth: int = 1,
        k: int = 16,
        cell: float = 1 / 32,
    ) -> None:
        super().__init__()
        self.k, self.cell = k, cell
        widths = [round(width * factor) for factor in _WIDTH_FACTORS]
        self.embed = _dense(max(in_channels, 1), width)
        self.pools = nn.ModuleList(map(_Pool, widths, widths[1:]))
        self.stages = nn.ModuleList(
            _Stage(channels, channels, -(-depth // 2))
            if number < _FINE_STAGES
            else _Stage(channels, 2 * channels, depth)
            for number, channels in enumerate(widths)
        )
        self.lifts = nn.ModuleList(map(_Lift, widths[1:], widths))
        self.head, self.classifier = _dense(width, width), nn.Linear(width, num_classes)

    def precompute(self, data: Data) -> Data:
        data.grids = self._build_grids(data)
        return data

    def logits_and_penalty(self, data: Data) -> tuple[Tensor, Tensor]:
        grids = getattr(data, "grids", None)
        levels = build_pyramid(
            grids if isinstance(grids, Grids) else self._build_grids(data), self.k
        )
        x, skips = self.embed(data.pos[:, :1] * 0 if data.x is None else data.x), []
        for number, level in enumerate(levels):
            x = self.pools[number - 1](x, level) if number else x.to(level.pos.dtype)
            skips.append(x := self.stages[number](x, level))
        for number in reversed(range(len(self.lifts))):
            x = self.lifts[number](x, levels[number + 1].parents, skips[number], levels[number])
        return self.classifier(self.head(x)), x.new_zeros(())

    def _build_grids(self, data: Data) -> Grids:
        return build_grids(data.pos / self.cell, cloud_numbers(data), len(self.stages))


class _Pool(nn.Module):
    """The maximum of a cell's finer points, plus an encoding of where its neighbours lie."""

    def __init__(self, finer: int, width: int) -> None:
        super().__init__()
        self.features, self.norm = _linear(finer, width), _Norm(width)
        self.place, self.shape = nn.Linear(3, _PLACE_CHANNELS), _linear(_PLACE_CHANNELS, width)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        with without_autocast(x):  # Half precision would round away differences of position.
            ends = level.pos @ self.place.weight.T
        shape = edge_max(self.place.bias - ends, ends, level.neighbors, self.shape.weight)[0]
        return self.norm(edge_max(shape, self.features(x).to(x.dtype), level.children)[0])


class _Stage(nn.Module):
    """Blocks of a neighbour maximum that sees positions, an MLP, and another maximum."""

    def __init__(self, width: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.before = nn.ModuleList(_Edges(width, placed=True) for _ in range(depth))
        self.mlps = nn.ModuleList(
            _dense(width, hidden).append(_linear(hidden, width)) for _ in range(depth)
        )
        self.after = nn.ModuleList(_Edges(width) for _ in range(depth))

    def forward(self, x: Tensor, level: Level) -> Tensor:
        for before, mlp, after in zip(self.before, self.mlps, self.after, strict=True):
            x = before(x, level)
            x = after(mlp(x).to(x.dtype).add_(x), level)
        return x


class _Lift(nn.Module):
    """Adds each coarse cell to its finer points, and smooths over the cells' borders."""

    def __init__(self, coarser: int, width: int) -> None:
        super().__init__()
        self.features, self.norm, self.edges = _linear(coarser, width), _Norm(width), _Edges(width)

    def forward(self, coarse: Tensor, parents: Tensor, skip: Tensor, level: Level) -> Tensor:
        x = self.norm(self.features(coarse).to(skip.dtype))
        return self.edges(x.index_select(0, parents).add_(skip), level)


class _Edges(nn.Module):
    """`x_i + norm(max over j of W (x_j - x_i))`; if `placed`, with `U (pos_j - pos_i)` inside."""

    def __init__(self, width: int, *, placed: bool = False) -> None:
        super().__init__()
        self.features, self.norm = _linear(width, width), _Norm(width)
        self.place = _linear(3, width) if placed else None
        nn.init.constant_(self.norm.weight, _FIRST_EDGE_GAIN)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        ends = self.features(x).to(x.dtype)
        if self.place is not None:
            with without_autocast(x):
                ends.addmm_(level.pos, self.place.weight.T, alpha=_PLACE_SCALE)
        return self.norm(edge_max(-ends, ends, level.neighbors)[0]).add_(x)


class _Norm(nn.BatchNorm1d):
    """A coarse stage may hold a single point, which is normalised as in evaluation."""

    def forward(self, x: Tensor) -> Tensor:
        training = self.training and len(x) > 1
        if training and self.momentum is None:  # Only a cumulative average needs the batch count.
            return super().forward(x)
        state = self.running_mean, self.running_var, self.weight, self.bias
        return nn.functional.batch_norm(x, *state, training, self.momentum or 0.0, self.eps)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_linear(inputs, outputs), _Norm(outputs), nn.ReLU(inplace=True))
