import gc
import os

import pytest
from hypothesis import settings

from official_bert.process import import_tensorflow_quietly
from tests import scheduling, support

pytest.register_assert_rewrite("tests.tasks")

# XLA rewrites and fuses as usual. Only LLVM's polishing goes, which a few tiny steps never repay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
import_tensorflow_quietly()

import tensorflow as tf  # noqa: E402

# Two logical processors let the distribution tests run in this process.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # before -m and xdist read the markers
def pytest_collection_modifyitems(items):
    scheduling.schedule(items)
    # Tracing makes millions of objects, and each full collection would walk every module again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def eager_steps():
    with support.untraced():
        yield


@pytest.fixture
def no_dropout(monkeypatch):
    """Keeps the training path, with its own gradients, but drops nothing."""
    from official_bert.modeling.layers import dropout

    monkeypatch.setattr(dropout, "__code__", (lambda values, rate, seed: values).__code__)
