"""For each cloud and channel, the point where a linear layer is largest.

Each back end has `argmax(x, weight, ptr)`, where `ptr` holds the clouds' offsets on the device.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from geoseg.ops.backend import kernels, without_autocast
from geoseg.ops.library import define_op


def _fake(x: Tensor, weight: Tensor, sizes: Tensor) -> Tensor:
    return sizes.new_empty(sizes.size(0), weight.size(0))


@define_op("geoseg::linear_argmax", _fake, capturable=True)
def linear_argmax(x: Tensor, weight: Tensor, sizes: Tensor) -> Tensor:
    """Rows of `x` that maximise `x @ weight.T`, `[clouds, channels]`; 0 for an empty cloud.

    The clouds are consecutive runs of `sizes` rows.
    """
    message = f"weight {list(weight.shape)} or sizes do not fit x {list(x.shape)}"
    ptr = pad(sizes.cumsum(0), (1, 0))
    sizes_fit = (ptr[-1] == len(x)) & (sizes >= 0).all()
    if x.size(1) != weight.size(1) or x.dtype != weight.dtype or (sizes.is_cpu and not sizes_fit):
        raise ValueError(message)
    torch._assert_async(sizes_fit, message)
    if len(x) == 0:
        return ptr.new_zeros(len(sizes), len(weight))
    with without_autocast(x):
        return kernels(__name__, x).argmax(x, weight, ptr.to(x.device))
