"""Writes a model in a form that other tools load.

  export_model.py --init_checkpoint=mrpc --format=serving --export_dir=served/mrpc

Formats:
  hub          export_dir/encoder and export_dir/preprocess, with TF Hub's text interface
  serving      export_dir/1, then /2 and so on: SavedModels for TF Serving
  huggingface  a folder that transformers loads, head included
  tf1          the files of a 2018 zip
  litert       export_dir/model.tflite, for phones and small devices
  onnx         export_dir/model.onnx, for ONNX Runtime. official_bert.load opens it too

hub and serving take raw text as well as ids. For XLM they take ids only.
"""

from official_bert import cli
from official_bert.export.settings import ExportSettings

main = cli.script(__doc__, ExportSettings, "official_bert.commands:export_model")

if __name__ == "__main__":
    raise SystemExit(main())
