import os

import pytest
from hypothesis import settings

import libmr
from libmr import _core

os.environ.setdefault("MPLBACKEND", "agg")
# scikit-learn 1.6 asks for it before it imports its estimator checks.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(params=_core.available_targets(), scope="module")
def target(request):
    """Runs a module's tests on every set of kernels that this CPU has."""
    usual = libmr.kernel_target()
    _core.use_target(request.param)
    yield request.param
    _core.use_target(usual)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    libmr.set_num_threads(None)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small input take the paths of large input."""
    monkeypatch.setattr("libmr._blocks.tiles.BLOCK", 512)
    monkeypatch.setattr("libmr._blocks.tiles.PRODUCT_ROWS", 16)
