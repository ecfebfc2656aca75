"""Pretrains BERT, from scratch or from a model, on the records of create_pretraining_data.py.

  run_pretraining.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --input_file='records/train-*' --eval_file=records/held_out --output_dir=adapted

For a successor's recipe, give both scripts the same --objective.
"""

from official_bert import cli
from official_bert.tasks.pretraining.settings import PretrainingSettings

main = cli.script(__doc__, PretrainingSettings)

if __name__ == "__main__":
    raise SystemExit(main())
