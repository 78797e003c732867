"""Jobs in a forked process."""

import multiprocessing
import sys

import pytest
import torch

from geoseg.devices import choose_device


def compute_on_chosen_device():
    return torch.ones(1 << 20, device=choose_device("cpu")).sum().item()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_computes_after_its_parent():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = compute_on_chosen_device()
        assert torch.get_num_threads() == 2
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(compute_on_chosen_device).get(60) == expected
    finally:
        torch.set_num_threads(thread_count)
