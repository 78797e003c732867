import runpy
import sys

import pytest
import torch
from torch_geometric import inspector
from torch_geometric.nn import GCNConv, Sequential

import geoseg.nn  # noqa: F401


@pytest.mark.filterwarnings("error:.*type_params")
def test_pyg_layers_can_be_constructed():
    layers = Sequential("x, edge_index -> Tensor", [(GCNConv(3, 4), "x, edge_index -> x")])
    assert layers(torch.rand(2, 3), torch.tensor([[0], [1]])).shape == (2, 4)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="type_params is optional")
@pytest.mark.filterwarnings("error:.*type_params")
def test_pyg_still_needs_the_workaround():
    """If this fails, PyG has fixed `eval_type`: delete geoseg/nn/pyg_compat.py and this file."""
    original_eval_type = runpy.run_path(inspector.__file__)["eval_type"]
    with pytest.raises((TypeError, DeprecationWarning), match="type_params"):
        original_eval_type("int", {})
