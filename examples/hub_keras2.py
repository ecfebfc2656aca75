"""Fine-tunes a Hub export with `hub.KerasLayer`, as code written for Google's models does.

python examples/hub_keras2.py EXPORT_DIR train.tsv dev.tsv
"""

import sys

import tensorflow_hub as hub
import tensorflow_text  # noqa: F401  (registers the tokenizer's op)
import tf_keras
from sentence_data import fine_tune

export_dir, train_file, dev_file = sys.argv[1:]
tf_keras.utils.set_random_seed(0)

preprocess = hub.load(f"{export_dir}/preprocess")
pack = hub.KerasLayer(preprocess.bert_pack_inputs, arguments={"seq_length": 48})
encoder = hub.KerasLayer(f"{export_dir}/encoder", trainable=True)

sentence = tf_keras.Input((), dtype="string")
outputs = encoder(pack([hub.KerasLayer(preprocess.tokenize)(sentence)]))
head = tf_keras.layers.Dense(2, activation="softmax")
model = tf_keras.Model(sentence, head(outputs["pooled_output"]))

optimizer = tf_keras.optimizers.Adam(1e-4)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
fine_tune(model, encoder, train_file, dev_file)
