import gc
import weakref

import pytest
import tensorflow as tf

from tests.samples import frees_graphs, mini_bert


@frees_graphs
@pytest.mark.slow
def test_a_model_that_recomputed_its_activations_is_freed():
    def train_a_step():
        bert = mini_bert(recompute=True, num_hidden_layers=1)

        @tf.function(autograph=False)
        def gradient(ids):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(bert({"input_ids": ids}, training=True)["pooled_output"])
            return tape.gradient(loss, bert.blocks[0].intermediate.kernel)

        assert gradient(tf.constant([[1, 2, 3]])).numpy().any()
        # A graph holds a variable's handle, and the handle holds the memory.
        return weakref.ref(bert.blocks[0].intermediate.kernel.value.handle)

    handle = train_a_step()
    for _ in range(3):
        gc.collect()
    assert handle() is None
