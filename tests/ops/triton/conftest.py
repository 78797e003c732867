import numpy as np
import pytest
import torch

from geoseg.ops import use_backend
from tests.ops.triton.common import INTERPRETING


@pytest.fixture(params=["cpu" if INTERPRETING else pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch, backend):
    pytest.importorskip("triton")
    if INTERPRETING:
        complete_interpreter(monkeypatch)
    torch.manual_seed(0)
    with use_backend(backend), np.errstate(all="ignore"):
        # The last GPU, so that a machine with several tests one that is not current.
        yield "cpu" if request.param == "cpu" else f"cuda:{torch.cuda.device_count() - 1}"


def complete_interpreter(monkeypatch):
    """The interpreter has no libdevice."""
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime.interpreter import TensorHandle

    def count_bits(x):
        counts = np.bitwise_count(x.handle.data.view(np.uint32)).astype(np.int32)
        return tl.tensor(TensorHandle(counts, tl.int32), x.type)

    monkeypatch.setattr(libdevice, "popc", count_bits)
    monkeypatch.setattr(libdevice, "ffs", lambda x: tl.where(x == 0, 0, count_bits(x ^ (x - 1))))
