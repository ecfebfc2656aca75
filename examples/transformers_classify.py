"""Classifies a text with a `huggingface` export. It needs transformers and PyTorch.

python examples/transformers_classify.py EXPORT_DIR "A fine film."
"""

import json
import sys

from transformers import pipeline

export_dir, text = sys.argv[1:]
classify = pipeline("text-classification", export_dir)
print(json.dumps(classify(text, truncation=True)[0]))
