"""What tasks with a target on some of their tokens share."""

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch
from official_bert.modeling.heads import Network, Tensors
from official_bert.tasks.tagging.data import UNLABELLED


class TokenTask(Network):
    """Target `tags`: [B, max_seq_length]. Every token that has one counts the same."""

    token_outputs = ("logits",)
    idle_weights: tuple[str, ...] = ("bert/pooler/",)

    def token_losses(self, tags: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """[B, S] and [B, S, ...] to [B, S]."""
        raise NotImplementedError

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        width = tf.shape(outputs["logits"])[1]
        tags = tf.maximum(tf.cast(batch.targets["tags"], tf.int32)[:, :width], 0)
        losses = self.token_losses(tags, outputs["logits"])
        return {"loss": tf.pad(losses, [[0, 0], [0, self.max_seq_length - width]])}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        return {"loss": (examples.targets["tags"] != UNLABELLED).astype(np.float32)}
