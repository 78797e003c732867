"""The argmax in plain torch, a cloud at a time, for any device."""

from itertools import pairwise

from torch import Tensor


def argmax(x: Tensor, weight: Tensor, ptr: Tensor) -> Tensor:
    winners = ptr.new_zeros(len(ptr) - 1, len(weight))
    for cloud, (start, stop) in enumerate(pairwise(ptr.tolist())):
        if start < stop:
            winners[cloud] = start + (x[start:stop] @ weight.T).argmax(0)
    return winners
