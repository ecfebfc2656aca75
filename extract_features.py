"""Writes BERT's hidden states for each token of a file as JSON Lines, or a vector a text as .npy.

  extract_features.py --init_checkpoint=google-bert/bert-base-uncased \\
      --input_file=sentences.txt --output_file=features.jsonl --layers=-1,-2
  extract_features.py --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
      --input_file=reviews.csv --text_column=review --output_file=vectors.npy
"""

from official_bert import cli
from official_bert.tasks.embedding.settings import FeatureSettings

main = cli.script(
    __doc__, FeatureSettings, "official_bert.tasks.embedding.extraction:extract_features"
)

if __name__ == "__main__":
    raise SystemExit(main())
