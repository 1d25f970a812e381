"""The device of the tests marked `gpu`. As a plugin, it needs no PostgreSQL."""

import contextlib
import warnings

import pytest
import torch

if hasattr(torch, "pretend"):
    GPU = "pretend:0"
else:
    GPU = "mps" if torch.backends.mps.is_available() else "cuda:0"
DEVICES = ["cpu", pytest.param(GPU, marks=pytest.mark.gpu)]


def pytest_configure():
    # As on a segment. Beside other busy processes, torch's threads take ten times as long.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.get_device_module(GPU).is_available():
        pytest.skip("needs a GPU")


@contextlib.contextmanager
def host_reads():
    """Gives a list, which afterwards names each time that the host waited for the device."""
    if GPU == "mps":
        pytest.skip("MPS cannot tell")
    found, module = [], torch.get_device_module(GPU)
    module.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield found
    finally:
        module.set_sync_debug_mode("default")
    found += [str(each.message) for each in caught if "synchronizing" in str(each.message)]
