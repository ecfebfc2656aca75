"""How Longformer's and BigBird's time and memory grow with the length of a text, beside BERT's.

  python -m benchmarks sparse_attention

Each model has two layers of 256, with the published windows and blocks, and classifies one text.
Time is processor time on one thread. Memory is the peak of TensorFlow's allocator over the weights.
"""

import os
import time

FAMILIES, LENGTHS, REPEATS = ("longformer", "big_bird", "bert"), (1024, 4096), 3
SIZES = {"vocab_size": 100, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 1024, "max_position_embeddings": max(LENGTHS)}


def measure(family: str, train: bool) -> None:
    import tensorflow as tf

    from official_bert.modeling import BertConfig, BertModel

    model = BertModel(BertConfig.from_dict({**SIZES, "family": family}))
    model.prepare_for("classification")

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def step(ids: tf.Tensor) -> object:
        with tf.GradientTape(watch_accessed_variables=train) as tape:
            pooled = model({"input_ids": ids}, training=train)["pooled_output"]
        return tape.gradient(pooled, model.trainable_weights) if train else pooled

    step(tf.ones([1, 8], tf.int32))
    seconds, megabytes = [], []
    for length in LENGTHS:
        tf.config.experimental.reset_memory_stats("CPU:0")
        before, times = tf.config.experimental.get_memory_info("CPU:0")["current"], []
        for _ in range(1 if family == "bert" else REPEATS):
            start = time.process_time()
            step(tf.ones([1, length], tf.int32))
            times.append(time.process_time() - start)
        seconds.append(min(times))
        megabytes.append((tf.config.experimental.get_memory_info("CPU:0")["peak"] - before) / 1e6)
    grown = (
        f"{a:.3g} to {b:.3g} {unit} ({b / a:.2f} times)"
        for (a, b), unit in ((seconds, "s"), (megabytes, "MB"))
    )
    print(family, "training:" if train else "predicting:", ", ".join(grown), flush=True)


if __name__ == "__main__":
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"  # the usual allocator keeps no statistics
    for name in FAMILIES:
        for train in (False, True):
            measure(name, train)
