"""Fine-tunes, evaluates and runs a model that corrects grammar and spelling by editing words.

  run_corrector.py --init_checkpoint=google-bert/bert-base-cased --do_train --do_eval \\
      --train_file=corrections.csv --clean_file=prose.txt --output_dir=corrector
"""

from official_bert import cli
from official_bert.tasks.correction.settings import CorrectionSettings

main = cli.script(__doc__, CorrectionSettings)

if __name__ == "__main__":
    raise SystemExit(main())
