"""Fine-tunes, evaluates and runs a model that finds typed, directed relations between spans.

  run_relations.py --init_checkpoint=google-bert/bert-base-uncased --do_train --do_eval \\
      --train_file=annotated.jsonl --output_dir=relations
  run_relations.py --output_dir=relations --do_predict --predict_file=news.txt \\
      --tagger_checkpoint=dslim/bert-base-NER
"""

from official_bert import cli
from official_bert.tasks.relations.settings import RelationsSettings

main = cli.script(__doc__, RelationsSettings)

if __name__ == "__main__":
    raise SystemExit(main())
