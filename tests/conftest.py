import functools
import gc
import os

import pytest
from hypothesis import settings

from official_bert.process import import_tensorflow_quietly
from tests import scheduling, support

pytest.register_assert_rewrite("tests.tasks")

# XLA rewrites and fuses as usual. Only LLVM's polishing goes, which a few tiny steps never repay.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # this process only hands tests to its workers
        return
    import_tensorflow_quietly()
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    # Two logical processors let the distribution tests run in this process.
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    # Every traced op would record pytest's deep stack. Without workers, errors keep those places.
    if hasattr(config, "workerinput"):
        tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
        tf.debugging.disable_traceback_filtering()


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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """From a subclass of `tests.tasks.sample.Sample` to its one instance, after its main run."""

    @functools.cache
    def train(kind):
        sample = kind(tmp_path_factory.mktemp(kind.__name__))
        assert sample.result.status == 0
        return sample

    return train
