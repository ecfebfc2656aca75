"""Fine-tunes, evaluates and runs a model that groups the mentions of each person or thing.

  run_coreference.py --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=train.conll --eval_file=dev.conll --output_dir=coreference
"""

from official_bert import cli
from official_bert.tasks.coreference.settings import CoreferenceSettings

main = cli.script(__doc__, CoreferenceSettings)

if __name__ == "__main__":
    raise SystemExit(main())
