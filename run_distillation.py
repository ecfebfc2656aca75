"""Trains a small student to do what a large teacher does, and compares the two.

On a task, with a classifier or regressor as the teacher:

  run_distillation.py --teacher_checkpoint=reviews --train_file=reviews.xlsx \\
      --init_checkpoint=google/bert_uncased_L-2_H-128_A-2 --unlabeled_file=more.txt \\
      --do_train --do_eval --output_dir=small

On the records of create_pretraining_data.py, with a pretrained teacher:

  run_distillation.py --teacher_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --input_file='records/train-*' --eval_file=records/held_out --output_dir=half

The student is --init_checkpoint, or is made to --bert_config_file, or has half the teacher's
layers. Unless it is given, --learning_rate is 5e-5 * 768 / the student's hidden size, up to 5e-4.
"""

from official_bert import cli
from official_bert.tasks.distillation.settings import DistillationSettings

main = cli.script(__doc__, DistillationSettings)

if __name__ == "__main__":
    raise SystemExit(main())
