"""Fine-tunes and runs a question-answering model on SQuAD 1.1 or 2.0, and scores it.

  run_squad.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_predict \\
      --train_file=train-v1.1.json --predict_file=dev-v1.1.json --output_dir=squad
"""

from official_bert import cli
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings

main = cli.script(__doc__, QuestionAnsweringSettings)

if __name__ == "__main__":
    raise SystemExit(main())
