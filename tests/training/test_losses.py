import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoseg.metrics import Scores, confusion_matrix
from geoseg.training.losses import lovasz_loss, segmentation_loss, weigh_classes


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3)), max_size=40))
def test_for_certain_predictions_lovasz_is_one_minus_iou(pairs):
    y, predicted = torch.tensor([(2, 1), *pairs]).T
    scores = Scores(list("abcd"), confusion_matrix(y.numpy(), predicted.numpy(), 4))
    loss = lovasz_loss(torch.eye(4)[predicted].T, y)
    assert loss.item() == pytest.approx(1 - scores.iou[scores.support > 0].mean(), abs=1e-6)


def test_rare_classes_weigh_more_up_to_a_limit():
    assert weigh_classes(np.array([90_000, 900, 2, 0]), 0.5).tolist() == [1, 10, 50, 50]


def test_unscored_points_change_nothing():
    torch.manual_seed(0)
    logits, y, weights = torch.randn(50, 3), torch.randint(-1, 3, (50,)), torch.rand(3)
    scored = segmentation_loss(logits[y >= 0], y[y >= 0], weights)
    torch.testing.assert_close(segmentation_loss(logits, y, weights), scored)


def test_sorting_absent_classes_as_a_gpu_does_changes_nothing(monkeypatch):
    torch.manual_seed(0)
    shares, y = torch.rand(5, 50, requires_grad=True), torch.randint(-1, 3, (50,))
    losses = [lovasz_loss(shares, y)]
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    losses.append(lovasz_loss(shares, y))
    monkeypatch.undo()
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, shares)] for loss in losses))
