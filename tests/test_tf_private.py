"""TensorFlow's private names still mean what we rely on, and only one module uses them."""

import ast
import re
import threading
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from official_bert import tf_private

PRIVATE_MODULE = Path(tf_private.__file__)
PRIVATE_TEXT = re.compile(
    r"__internal__|\b(tensorflow|tf)\.(python|core|compiler)\b|\bkeras\.src\b"
    rf"|{tf_private.OBJECT_GRAPH_KEY}|{tf_private.CUSTOM_GRADIENT_ATTRIBUTE}"
    rf"|{tf_private.LOWERING_ATTRIBUTE}"
)


def test_no_other_module_uses_a_private_name():
    paths = set(PRIVATE_MODULE.parent.rglob("*.py")) - {PRIVATE_MODULE}
    sources = {path: path.read_text() for path in paths}
    assert [path.name for path, text in sources.items() if PRIVATE_TEXT.search(text)] == []

    objects = (keras.Model(), keras.optimizers.SGD(), keras.Variable(0.0))
    objects += (tf.Variable(0.0), tf.constant(0), tf.Graph, tf.function(lambda: 0))
    theirs = {name for each in objects for name in dir(each) if re.match("_[a-z]", name)}
    for path, text in sources.items():
        nodes = list(ast.walk(ast.parse(text)))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        ours = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        assert ({node.attr for node in attributes} - ours) & theirs == set(), path


@pytest.mark.parametrize("xla", [False, True])
def test_xla_is_detected_at_any_depth(xla):
    seen = []

    def look():
        seen.append(tf_private.is_tracing_for_xla())
        return tf.constant(0)

    def outer(flag):
        return look() + tf.function(look)() + tf.cond(flag, look, look)

    tf.function(outer, jit_compile=xla, autograph=False)(tf.constant(True))
    assert seen == [xla] * 4 and not tf_private.is_tracing_for_xla()


def test_the_object_graph_leads_from_an_attribute_to_its_tensor(tmp_path):
    prefix = tf.train.Checkpoint(weight=tf.Variable(3.0)).write(str(tmp_path / "model"))
    reader = tf.train.load_checkpoint(prefix)
    nodes = tf_private.parse_object_graph(reader.get_tensor(tf_private.OBJECT_GRAPH_KEY)).nodes
    (child,) = nodes[0].children
    assert child.local_name == "weight"
    assert reader.get_tensor(nodes[child.node_id].attributes[0].checkpoint_key) == 3


def test_a_saved_model_marks_custom_gradients_and_loops_to_be_lowered(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
    def function(x):
        return tf.while_loop(lambda x: x < 9, lambda x: x + 1, [tf.grad_pass_through(tf.abs)(x)])

    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(tf.train.Checkpoint(function=function), str(tmp_path), options=options)
    (graph,) = tf_private.parse_saved_model((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    nodes = {node.op: node for each in graph.graph_def.library.function for node in each.node_def}
    assert tf_private.CUSTOM_GRADIENT_ATTRIBUTE in nodes["IdentityN"].attr
    assert nodes["StatelessWhile"].attr[tf_private.LOWERING_ATTRIBUTE].b


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="a GPU keeps its fusion")
def test_fusion_is_off_inside_the_block_and_for_that_thread_alone():
    def fuses():
        dense = tf.function(lambda x: tf.nn.relu(tf.nn.bias_add(x @ x, x[0])), autograph=False)
        tf_private.context.enable_run_metadata()
        try:
            dense(tf.ones([4, 4]))
            graphs = tf_private.context.export_run_metadata().function_graphs
        finally:
            tf_private.context.disable_run_metadata()
        return any("Fused" in node.op for g in graphs for node in g.post_optimization_graph.node)

    elsewhere = []
    with tf_private.without_cpu_fusion():
        assert not fuses()
        (thread := threading.Thread(target=lambda: elsewhere.append(fuses()))).start()
        thread.join()
    assert elsewhere == [True] and fuses()
