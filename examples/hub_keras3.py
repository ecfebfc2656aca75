"""Fine-tunes a Hub export in Keras 3, for one pass over files in SST-2's layout.

python examples/hub_keras3.py EXPORT_DIR train.tsv dev.tsv
"""

import sys

import keras
from sentence_data import fine_tune

from official_bert.keras_layers import HubEncoder, HubPreprocessor

export_dir, train_file, dev_file = sys.argv[1:]
keras.utils.set_random_seed(0)

text = keras.Input((), dtype="string")
inputs = HubPreprocessor(f"{export_dir}/preprocess", seq_length=48)(text)
encoder = HubEncoder(f"{export_dir}/encoder")
pooled = encoder(inputs)["pooled_output"]
model = keras.Model(text, keras.layers.Dense(2, activation="softmax")(pooled))

model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"])
fine_tune(model, encoder, train_file, dev_file)
