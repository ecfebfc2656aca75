"""Fine-tunes, evaluates and runs a classifier or regressor, on your own tables or on GLUE.

  run_classifier.py --init_checkpoint=google-bert/bert-base-uncased --train_file=reviews.xlsx \\
      --predict_file=new.csv --do_train --do_eval --do_predict --output_dir=reviews

  run_classifier.py --init_checkpoint=google-bert/bert-base-uncased --task_name=MRPC \\
      --data_dir=glue/MRPC --do_train --do_eval --output_dir=mrpc
"""

from official_bert import cli
from official_bert.tasks.classification.settings import ClassificationSettings

main = cli.script(__doc__, ClassificationSettings)

if __name__ == "__main__":
    raise SystemExit(main())
