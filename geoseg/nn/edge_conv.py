"""PyG's `EdgeConv` and `DynamicEdgeConv`, fused where the edge network allows it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import MaxAggregation, MessagePassing
from torch_geometric.nn.inits import reset

from geoseg.nn.fused_edges import fused_edge_max
from geoseg.nn.stages import Stage, read_stages
from geoseg.ops import neighbors
from geoseg.ops.backend import forced_backend
from geoseg.ops.library import is_tracing
from geoseg.ops.tables import edges_to_table, table_to_edges

Pair = tuple[Tensor, Tensor]

_STEPS = ("message", "aggregate", "update")
_HOOKS = [
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate")
    for when in ("_pre", "")
]


class Path(NamedTuple):
    """The way that a layer computes its result."""

    fused: bool
    reason: str

    def __str__(self) -> str:
        return f"{'fused' if self.fused else 'message passing'}: {self.reason}"


class _EdgeLayer(MessagePassing):
    def __init__(self, nn: Callable[[Tensor], Tensor], aggr: Any, **kwargs: Any) -> None:
        super().__init__(aggr=aggr, **kwargs)
        self.nn = nn
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.nn)

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return self.nn(torch.cat([x_i, x_j - x_i], dim=-1))

    def path(self, x: Tensor | Pair | None = None) -> Path:
        """Whether the layer fuses in its present mode, and why; with `x`, for that input."""
        return _describe(self._stages(None if x is None else _pair(x)))

    def _stages(self, x: Pair | None) -> list[Stage] | str:
        """The edge network's stages if fusing them equals message passing, or else why not."""
        if forced_backend() == "torch_cluster":
            return "the back end is torch_cluster"
        if type(self.aggr_module) is not MaxAggregation:
            return f"aggr is {self.aggr}, not max"
        if any(getattr(type(self), step) is not getattr(_EdgeLayer, step) for step in _STEPS):
            return "a subclass overrides message, aggregate or update"
        # PyG swaps `propagate` for generated code, in a module whose name ends this way.
        if not type(self).propagate.__module__.endswith(("_propagate", ".message_passing")):
            return "a subclass overrides propagate"
        if torch._C._are_functorch_transforms_active():
            return "a torch.func transform is active"
        if is_tracing():
            return "torch.jit.trace would record the branches that this input takes"
        if any(getattr(self, hooks) for hooks in _HOOKS) or self.explain:
            return "hooks or an explainer watch the messages"
        if self.decomposed_layers != 1 or self.node_dim not in (0, -2):
            return "decomposed_layers or node_dim is set"
        stages = read_stages(self.nn)
        if isinstance(stages, str):
            return stages
        if len(stages) > 2:
            return "nn has more than two linear layers"
        weight = stages[0].linear.weight
        if isinstance(weight, torch.nn.UninitializedParameter):
            return "nn is lazy and has not run yet"
        if weight.dtype not in (torch.float32, torch.float64):
            return f"the weights are {weight.dtype}"
        for side in x or ():
            # BatchNorm treats a single value specially, so leave the smallest inputs to it.
            if side.dim() != 2 or side.size(0) < 2 or 2 * side.size(1) != weight.size(1):
                return "x is not a matrix of two or more rows, half as wide as nn's input"
        return stages


class EdgeConv(_EdgeLayer):
    """`x_i' = aggr over j of nn([x_i, x_j - x_i])`, as `torch_geometric.nn.EdgeConv`.

    With `aggr="max"` and an `nn` of one or two linear layers, each perhaps followed by BatchNorm
    and a ReLU or LeakyReLU, no tensor of edge features is built.

    Args:
        nn: Maps `[E, 2 * in_channels]` to `[E, out_channels]`.
        aggr: Any of PyG's aggregations.
        **kwargs: Passed to `MessagePassing`.
    """

    def __init__(self, nn: Callable[[Tensor], Tensor], aggr: Any = "max", **kwargs: Any) -> None:
        super().__init__(nn, aggr, **kwargs)

    def forward(self, x: Tensor | Pair, edge_index: Any) -> Tensor:
        """Map node features `[N, in_channels]`, or a bipartite pair, to `[N, out_channels]`."""
        pair = _pair(x)
        stages, index = self._plan(pair, edge_index)
        if index is None or isinstance(stages, str):
            return self.propagate(edge_index, x=pair)
        return fused_edge_max(stages, *pair, index)

    def path(self, x: Tensor | Pair | None = None, edge_index: Any = None) -> Path:
        """Whether the layer fuses in its present mode, and why; with input, for that input."""
        if x is None or edge_index is None:
            return super().path(x)
        return _describe(self._plan(_pair(x), edge_index)[0])

    def _plan(self, x: Pair, edge_index: Any) -> tuple[list[Stage] | str, Tensor | None]:
        stages = self._stages(x)
        if isinstance(stages, str):
            return stages, None
        if not _is_edge_list(edge_index):
            return "edge_index is not a dense [2, E] tensor of two or more edges", None
        j, i = (0, 1) if self.flow == "source_to_target" else (1, 0)
        if j == 1 and x[0] is not x[1]:  # PyG's own two code paths disagree on which is the source.
            return "the input is bipartite and the flow is target_to_source", None
        index = edges_to_table(edge_index[j], edge_index[i], x[0].size(0), x[1].size(0))
        if index is None:
            return "a few nodes have most of the edges, or an index is out of range", None
        return stages, index

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class DynamicEdgeConv(_EdgeLayer):
    """`EdgeConv` over each point's `k` nearest in feature space, the point itself among them.

    Args:
        nn: Maps `[E, 2 * in_channels]` to `[E, out_channels]`.
        k: Neighbours of each point.
        aggr: Any of PyG's aggregations.
        num_workers: No effect: the search uses torch's thread count.
        **kwargs: Passed to `MessagePassing`.
    """

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        k: int,
        aggr: Any = "max",
        num_workers: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, aggr, flow="source_to_target", **kwargs)
        self.k = k
        self.num_workers = num_workers

    def forward(
        self,
        x: Tensor | Pair,
        batch: Tensor | tuple[Tensor | None, Tensor | None] | None = None,
        *,
        pos: Tensor | None = None,
    ) -> Tensor:
        """Map features `[N, in_channels]`, or a bipartite pair, to `[N, out_channels]`.

        With `pos`, neighbours are searched there instead of in `x`.
        """
        source, target = pair = _pair(x)
        batches = batch if isinstance(batch, (tuple, list)) else (batch, batch)
        if source is target and batches[0] is batches[1]:
            index = neighbors(source if pos is None else pos, self.k, batches[0])
        elif pos is None:
            index = neighbors(source, self.k, batches[0], query=target, query_batch=batches[1])
        else:
            raise ValueError("pos cannot be combined with bipartite input")
        if index.size(0) != target.size(0):
            raise ValueError(f"pos has {len(index)} rows but x has {len(target)}")
        stages = self._stages(pair)
        if isinstance(stages, str):
            return self.propagate(table_to_edges(index), x=pair)
        return fused_edge_max(stages, source, target, index)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn}, k={self.k})"


def _pair(x: Tensor | Pair) -> Pair:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _describe(stages: list[Stage] | str) -> Path:
    if isinstance(stages, str):
        return Path(False, stages)
    layers = "one linear layer" if len(stages) == 1 else "two linear layers"
    return Path(True, f"nn has {layers} and aggr is max")


def _is_edge_list(edges: Any) -> bool:
    return (
        isinstance(edges, Tensor)
        and edges.layout == torch.strided
        and edges.dtype in (torch.int32, torch.int64)
        and edges.dim() == 2
        and edges.size(0) == 2
        and edges.size(1) > 1
    )
