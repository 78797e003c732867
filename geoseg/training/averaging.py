"""A running average of a model's weights, which validates more steadily than any one step's."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

from torch.optim.swa_utils import get_ema_multi_avg_fn, update_bn
from torch_geometric.data import Batch

from geoseg.model_file import Model

# The average trails the training by about this share of its steps, however many there are.
_LAG = 0.1
_NORM_BATCHES = 12


class WeightAverage:
    def __init__(self, model: Model) -> None:
        self._average, self._steps = copy.deepcopy(model), 0
        self._weights = [list(each.network.parameters()) for each in (self._average, model)]
        self._batches = deque[tuple[int, Batch]](maxlen=_NORM_BATCHES)

    def update(self, batch: Batch, step: int) -> None:
        """Take in the weights that the model has after learning from `batch`."""
        get_ema_multi_avg_fn(self._steps / (self._steps + 1 / _LAG))(*self._weights, None)
        self._steps += 1
        if batch.num_nodes > 1:  # BatchNorm needs two.
            self._batches.append((step, batch))

    def model(self) -> Model:
        """The average. Its weights are smaller than any step's, so its norms are measured anew."""
        if self._batches:
            update_bn([batch for _, batch in self._batches], self._average.network)
        return self._average

    def state(self) -> dict[str, Any]:
        network, batches = self._average.network.state_dict(), [step for step, _ in self._batches]
        return {"network": network, "steps": self._steps, "batches": batches}

    def restore(self, state: dict[str, Any], batch_of: Callable[[int], Batch]) -> None:
        self._average.network.load_state_dict(state["network"])
        self._steps = state["steps"]
        self._batches.extend((step, batch_of(step)) for step in state["batches"])
