import pytest
import torch

from geoseg.training import muon
from geoseg.training.muon import Muon


@pytest.mark.parametrize("padded", [False, True])
def test_it_follows_torchs_muon_up_to_that_ones_rounding(padded, monkeypatch):
    if padded:  # As on a GPU.
        monkeypatch.setattr(muon, "_group_into_stacks", lambda weights: [muon._Stack(weights)])
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in [(16, 32), (32, 16), (16, 32), (24, 24)]]
    ours, theirs = ([start.clone().requires_grad_() for start in starts] for _ in range(2))
    optimizers = [
        Muon(ours, weight_decay=0.1),
        torch.optim.Muon(theirs, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    for start, first, second in zip(starts, ours, theirs, strict=True):
        assert (first - second).norm() < 0.05 * (second - start).norm()
