"""Text to vectors with `hub.load`. Nothing of official_bert is needed.

python examples/hub_load.py EXPORT_DIR "A sentence." "Another one."
"""

import sys

import tensorflow_hub as hub
import tensorflow_text  # noqa: F401  (registers the tokenizer's op)

export_dir, *texts = sys.argv[1:]
preprocess = hub.load(f"{export_dir}/preprocess")
encoder = hub.load(f"{export_dir}/encoder")

outputs = encoder(preprocess(texts))
for text, vector in zip(texts, outputs["pooled_output"].numpy(), strict=True):
    print(f"{text}: {len(vector)} values, from {vector[:3]}")
