"""The processes that train one model together, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed

from geoseg.devices import choose_device
from geoseg.errors import InputError
from geoseg.progress import silenced


@dataclass(frozen=True)
class Team:
    """A team of one needs no `torch.distributed`. Only the leader reads and writes the run."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def largest(self, value: float) -> float:
        return float(self._reduced(np.array([value], np.float64), "MAX")[0])

    def total(self, values: np.ndarray) -> np.ndarray:
        return self._reduced(values.copy(), "SUM")

    def leaders[Value](self, value: Value) -> Value:
        """The leader's `value`, in every process."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def copy_leaders(self, tensors: Iterator[torch.Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def _reduced(self, values: np.ndarray, how: str) -> np.ndarray:
        if self.size > 1:
            distributed.all_reduce(torch.from_numpy(values), getattr(distributed.ReduceOp, how))
        return values


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise InputError("there are more processes than GPUs; lower --nproc-per-node")
        torch.cuda.set_device(device)
    # Small sums go over gloo even beside GPUs, so that they wait for no kernel.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        team = Team(device, distributed.get_rank(), distributed.get_world_size())
        with silenced(not team.leads):
            yield team
        # gloo's threads need the GIL to let go of the last sum. If DDP destroyed the group before
        # they had it, the process would never end.
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
