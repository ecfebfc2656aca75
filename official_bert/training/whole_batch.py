"""The training step for a loss that spans the batch, as one with in-batch negatives does.

The loss must see every shard, or the hardware would decide how many negatives there are. Replicas
all-reduce their outputs. Micro-batches cannot all keep their activations, so they use gradient
caching (Gao et al., 2021): a first pass with no tape gives the loss's gradient at the outputs, and
a second pass, with the same dropout, carries it back to the weights.
"""

import functools
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import Batch
from official_bert.modeling.heads import Tensors, WholeBatchNetwork
from official_bert.training.loop import Trainer


class WholeBatchTrainer(Trainer):
    network: WholeBatchNetwork

    @functools.cached_property
    def _forward(self) -> Any:
        def forward(batch: Batch, seed: tf.Tensor) -> Tensors:
            outputs = self.network(batch, layout_type=self.hardware.layout_type, seed=seed)
            return self.network.placed(outputs, batch)

        return self.hardware.compiled(forward)

    def _cache(self, batches: Batch, index: tf.Tensor) -> tuple[Any, ...]:
        """The loss and its gradient at the outputs, unless one pass can do."""
        hardware, count = self.hardware, self.options.accumulation_steps
        # A function that XLA compiles for one replica cannot hold an all-reduce.
        if count == 1 and (hardware.replicas == 1 or not hardware.settings.xla):
            return ()

        def on_replica(batch: Batch, micro_step: Any) -> Tensors:
            return self._forward(batch, self._seed(micro_step))

        def shards(micro_step: Any) -> Tensors:
            batch = hardware.distribute(batches, index * count + micro_step)
            placed = hardware.strategy.run(on_replica, (batch, micro_step))
            return {name: hardware.total(values) for name, values in placed.items()}

        def body(micro_step: tf.Tensor, sums: Tensors) -> tuple[tf.Tensor, Tensors]:
            return micro_step + 1, tf.nest.map_structure(tf.add, sums, shards(micro_step))

        start = 1, shards(0)
        _, whole = tf.while_loop(lambda i, _: i < count, body, start, parallel_iterations=1)
        with tf.GradientTape() as tape:
            tape.watch(whole)
            loss = self.network.batch_loss(whole)
        return loss, tape.gradient(loss, whole, unconnected_gradients="zero")

    def _loss(self, outputs: Tensors, batch: Batch, *cached: Any) -> tf.Tensor:
        """Its gradient flows through this shard alone, and the shards' values sum to the loss."""
        own = self.network.placed(outputs, batch)
        if cached:
            loss, gradients = cached
            live = tf.add_n([tf.reduce_sum(own[name] * gradients[name]) for name in own])
        else:
            whole = own
            if self.hardware.replicas > 1:
                fixed = tf.nest.map_structure(tf.stop_gradient, own)
                sums = tf.distribute.get_replica_context().all_reduce("SUM", fixed)
                whole = {n: own[n] + tf.stop_gradient(sums[n] - fixed[n]) for n in own}
            live = loss = self.network.batch_loss(whole)
        shards = self.hardware.replicas * self.options.accumulation_steps
        return (live - tf.stop_gradient(live)) + tf.stop_gradient(loss) / shards
