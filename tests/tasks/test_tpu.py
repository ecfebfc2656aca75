"""Every task's script under a real `TPUStrategy`, which traces on a CPU but cannot run there."""

import types

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from official_bert.checkpoints.metadata import ABSTRACTIVE
from official_bert.training.hardware import Hardware
from tests.tasks.test_contract import sample  # noqa: F401

HOST = "/job:localhost/replica:0/task:0"


class TwoCores(tf.distribute.cluster_resolver.SimpleClusterResolver):
    """It stands in for `TPUClusterResolver`, which would ask Google Cloud."""

    def __init__(self, *_, **__):
        super().__init__(tf.train.ClusterSpec({}))

    def get_tpu_system_metadata(self):
        names = [f"{HOST}/device:{name}" for name in ("CPU:0", "TPU:0", "TPU:1")]
        devices = [types.SimpleNamespace(name=name) for name in names]
        return tf.tpu.experimental.TPUSystemMetadata(2, 1, 2, None, devices)


class Unpacked(tf.distribute.TPUStrategy):
    def __init__(self, resolver):
        super().__init__(resolver)
        self._enable_packed_variable_in_eager_mode = False  # only real cores can pack variables


@pytest.fixture
def graphs(monkeypatch):
    """Of each function that the script would run on the TPU. It gets zeros for their results."""
    traced = []

    def host_function(hardware, function, on_the_host=Hardware.host_function):
        if not hardware.static_shapes:  # as for a beam search
            return on_the_host(hardware, function)
        results = []

        def call(batches, *scalars):
            if not results:
                specs = hardware._specs(batches), *[tf.TensorSpec([], tf.int32)] * len(scalars)
                concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
                traced.append(concrete.graph)
                results.append(concrete.structured_outputs)
            return tf.nest.map_structure(lambda t: tf.zeros(t.shape, t.dtype), results[0])

        return call

    monkeypatch.setattr(Hardware, "host_function", host_function)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", TwoCores)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", Unpacked)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", lambda resolver: None)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", lambda resolver: None)
    soft = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(True)
    yield traced
    tf.config.set_soft_device_placement(soft)


def ops_on_cores(graph):
    for op in graph.get_operations():
        if "_tpu_replicate" in op.node_def.attr:
            yield op
        elif op.type in ("While", "StatelessWhile"):
            yield from ops_on_cores(op._body_graph)


def has_xla_kernel(op_type):
    found = kernels.get_registered_kernels_for_op(op_type).kernel
    return any(kernel.device_type.startswith("XLA_") for kernel in found)


def check(graphs):
    tf.function(tf.abs, jit_compile=True)(1.0)  # registers XLA's kernels
    ops = [op for graph in graphs for op in ops_on_cores(graph)]
    kinds = {op.type for op in ops}
    assert {"CrossReplicaSum", "TPUReplicateMetadata"} <= kinds
    assert {k for k in kinds if not (has_xla_kernel(k) or k.startswith(("TPU", "Cross")))} == set()
    assert [op.name for op in ops if "CPU" in op.device] == []
    products = [op for op in ops if "MatMul" in op.type]
    assert (
        products
        and [op.name for op in products if not op.outputs[0].shape.is_fully_defined()] == []
    )


def test_it_traces_for_a_tpu(sample, graphs):  # noqa: F811
    sample.short_run("tpu", "--do_eval", use_tpu=True)
    assert len(graphs) >= 2 - (sample.task == ABSTRACTIVE)  # training and evaluation
    check(graphs)
