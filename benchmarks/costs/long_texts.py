"""ModernBERT's peak memory by the length of a text, each length in a process of its own.

python -m benchmarks long_texts [--train] [LENGTH ...]
"""

import resource
import subprocess
import sys

MODEL = "answerdotai/ModernBERT-base"
LENGTHS = ("128", "2048", "4096", "8192")
TRAINED_LAYERS = 3  # one global and two local


def measure(length: int, train: bool) -> None:
    import dataclasses

    import tensorflow as tf

    from official_bert.checkpoints.source import open_model
    from official_bert.modeling import BertModel

    config = open_model(MODEL).require_config()
    if train:
        config = dataclasses.replace(config, num_hidden_layers=TRAINED_LAYERS)
    model = BertModel.for_loading(config)  # the weights' values change nothing here

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def step(ids: tf.Tensor) -> object:
        with tf.GradientTape(watch_accessed_variables=train) as tape:
            pooled = model({"input_ids": ids}, training=train)["pooled_output"]
        return tape.gradient(pooled, model.trainable_weights) if train else pooled

    step(tf.ones([1, length], tf.int32))
    print(f"{length:,} tokens: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    switches = [word for word in sys.argv[1:] if word.startswith("--")]
    lengths = [word for word in sys.argv[1:] if word not in switches]
    if "--here" in switches:
        measure(int(lengths[0]), "--train" in switches)
    else:
        for length in lengths or LENGTHS:
            command = ["-m", "benchmarks", "long_texts", "--here", length, *switches]
            subprocess.run([sys.executable, *command], check=True)
