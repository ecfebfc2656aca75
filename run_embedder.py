"""Trains and evaluates a model that makes sentence vectors. The columns choose the loss.

  run_embedder.py --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --do_train --do_eval \\
      --train_file=pairs.csv --output_dir=embedder
"""

from official_bert import cli
from official_bert.tasks.embedding.settings import EmbeddingSettings

main = cli.script(__doc__, EmbeddingSettings)

if __name__ == "__main__":
    raise SystemExit(main())
