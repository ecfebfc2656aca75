"""Fine-tunes, evaluates and runs a model that picks one of several choices, as in SWAG.

  run_swag.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=train.csv --eval_file=val.csv --output_dir=swag \\
      --train_batch_size=16 --learning_rate=2e-5
"""

from official_bert import cli
from official_bert.tasks.multiple_choice.settings import MultipleChoiceSettings

main = cli.script(__doc__, MultipleChoiceSettings)

if __name__ == "__main__":
    raise SystemExit(main())
